use crate::transcript::check;

#[test]
fn a_filter_grows_by_its_expansion() {
    check(
        r#"
        BF.RESERVE f 0.0001 2 EXPANSION 3 => OK
        BF.MADD f a b a => [1, 1, 0]
        BF.INFO f FILTERS => [1]
        BF.ADD f c => 1
        log: BF.ADD f c
        BF.ADD f c => 0
        log:
        BF.INFO f => [Capacity, 8, Size, ...
        BF.INFO f filters => [2]
        BF.CARD f => 3
        replica> BF.MEXISTS f a c d => [1, 1, 0]
        TYPE f => MBbloom--
        BF.RESERVE empty 0.01 100000 => OK
        "#,
    );
}

#[test]
fn a_filter_that_does_not_scale_refuses_what_does_not_fit() {
    check(
        r#"
        BF.INSERT f CAPACITY 2 ERROR 0.0001 NONSCALING ITEMS a b c d => [1, 1, ERR non scaling filter is full]
        BF.ADD f a => 0
        BF.ADD f c => ERR non scaling filter is full
        BF.INFO f EXPANSION => [nil]
        "#,
    );
}

#[test]
fn resp3_has_booleans_and_maps() {
    check(
        r#"
        HELLO 3 => ...
        BF.MADD f a a => [true, false]
        BF.EXISTS f a => true
        BF.EXISTS missing a => false
        BF.INFO f CAPACITY => {Capacity: 100}
        "#,
    );
}

#[test]
fn bad_requests_create_nothing() {
    check(
        r#"
        BF.RESERVE f x 1 => ERR bad error rate
        BF.RESERVE f 1 1 => ERR error rate must be in the range (0.000000, 1.000000)
        BF.RESERVE f 0.1 0 => ERR capacity must be in the range [1, 1073741824]
        BF.RESERVE f 0.1 1 EXPANSION => ERR no expansion
        BF.RESERVE f 0.1 1 EXPANSION -1 => ERR expansion must be in the range [0, 32768]
        BF.RESERVE f 0.1 1 EXPANSION 2 NONSCALING => Nonscaling filters cannot expand
        BF.RESERVE f 0.01 1000000000 => ERR Insufficient memory to create filter
        BF.INSERT f NOCREATE ITEMS a => ERR not found
        BF.INSERT f CAPACITY 0 ITEMS a => Bad capacity
        BF.INSERT f NOCREATE ITEMS => ERR wrong number of arguments for 'bf.insert' command
        BF.INFO f => ERR not found
        BF.CARD f => 0
        DBSIZE => 0
        BF.ADD f a => 1
        BF.RESERVE f 0.1 1 => ERR item exists
        BF.INFO f COLOUR => Invalid information value
        SET s x => OK
        BF.ADD s a => WRONGTYPE...
        BF.EXISTS s a => 0
        GET f => WRONGTYPE...
        "#,
    );
}
