use crate::transcript::check_both;

#[test]
fn conditions_decide_which_scores_change() {
    check_both(
        r#"
        ZADD z XX 1 a => 0
        EXISTS z => 0
        ZADD z 1 a 2 b 300 c => 3
        ZADD z NX 9 a => 0
        log:
        ZADD z GT CH 5 a 1 b 7 d => 2
        ZADD z LT INCR 1 a => nil
        ZINCRBY z 0.25 b => "2.25"
        ZMSCORE z a b x => ["5", "2.25", nil]
        ZRANK z a => 1
        ZREVRANK z b WITHSCORE => [3, "2.25"]
        ZREM z a x => 1
        ZCARD z => 3
        "#,
    );
}

#[test]
fn a_refused_score_changes_nothing() {
    check_both(
        r#"
        ZADD z inf a => 1
        ZADD z 1 b nan c => ERR value is not a valid float
        ZINCRBY z -inf a => ERR resulting score is not a number (NaN)
        ZADD z NX GT 1 a => ERR GT, LT, and/or NX options at the same time are not compatible
        ZADD z INCR 1 a 2 b => ERR INCR option supports a single increment-element pair
        ZADD z NX CH => ERR syntax error
        ZRANGE z 0 -1 WITHSCORES => ["a", "inf"]
        "#,
    );
}

#[test]
fn the_two_zeros_are_one_score() {
    check_both(
        r#"
        ZADD z 0 a -0 b 0 c => 3
        ZADD z CH -0 c => 0
        ZRANGE z -0 0 BYSCORE => ["a", "b", "c"]
        ZCOUNT z (-0 inf => 0
        "#,
    );
}

#[test]
fn ranges_count_from_either_end() {
    check_both(
        r#"
        ZADD z -inf a 1 b 2 c 2 d inf e => 5
        ZRANGE z 1 -2 => ["b", "c", "d"]
        ZREVRANGE z 0 1 WITHSCORES => ["e", "inf", "d", "2"]
        ZRANGE z -9223372036854775808 9223372036854775807 REV => ["e", "d", "c", "b", "a"]
        ZRANGE z (inf (-inf BYSCORE REV LIMIT 1 -1 => ["c", "b"]
        ZRANGEBYSCORE z -inf inf LIMIT -1 2 => []
        ZRANGEBYSCORE z 2 1 => []
        ZRANGEBYSCORE z 2 inf LIMIT 1 9223372036854775807 => ["d", "e"]
        ZRANGE z 0 1 LIMIT 0 1 => ERR syntax error, LIMIT is only supported...
        ZCOUNT z x 1 => ERR min or max is not a float
        ZRANGESTORE copy z 1 2 BYSCORE => 3
        ZREMRANGEBYSCORE z (1 2 => 2
        ZREMRANGEBYRANK z 0 -1 => 3
        EXISTS z => 0
        HELLO 3 => {...
        ZRANGE copy 0 0 WITHSCORES => [["b", 1.0]]
        "#,
    );
}

#[test]
fn a_write_between_two_strings_is_logged_by_rank() {
    check_both(
        r#"
        ZADD z 0 a 0 b 0 c 0 d => 4
        ZLEXCOUNT z (a + => 3
        ZREVRANGEBYLEX z (d [b => ["c", "b"]
        ZRANGEBYLEX z a b => ERR min or max not valid string range item
        ZRANGESTORE copy z + - BYLEX REV LIMIT 1 2 => 2
        log: ZRANGESTORE copy z 1 2
        ZRANGESTORE copy z + - BYLEX => 0
        log: DEL copy
        ZRANGESTORE copy z + - BYLEX => 0
        log:
        ZREMRANGEBYLEX z [b (d => 2
        log: ZREMRANGEBYRANK z 1 2
        "#,
    );
}

#[test]
fn a_pop_from_several_keys_is_logged_as_a_pop_from_one() {
    check_both(
        r#"
        ZADD z 1 a 2 b 3 c 4 d 5 e => 5
        ZPOPMIN z 0 => []
        ZPOPMAX z => ["e", "5"]
        BZPOPMIN none z 0 => ["z", "a", "1"]
        log: ZPOPMIN z
        ZMPOP 2 none z MAX COUNT 9 => ["z", [["d", "4"], ["c", "3"], ["b", "2"]]]
        log: ZPOPMAX z 3
        ZMPOP 1 z MIN => nil
        "#,
    );
}

#[test]
fn waiting_clients_are_served_in_order() {
    check_both(
        r#"
        first> BZPOPMAX z 0 => (blocked)
        second> BZMPOP 0 2 y z MIN => (blocked)
        ZADD z 1 a 2 b 3 c => 3
        first> => ["z", "c", "3"]
        second> => ["z", [["a", "1"]]]
        ZRANGE z 0 -1 => ["b"]
        "#,
    );
}

#[test]
fn sets_combine_with_weights() {
    check_both(
        r#"
        ZADD x 1 a 2 b inf c 4 d 5 e 6 f => 6
        ZADD y 10 b -inf c => 2
        ZINTER 2 x y WITHSCORES => ["c", "0", "b", "12"]
        ZINTER 2 x y WEIGHTS 0 1 AGGREGATE MAX WITHSCORES => ["c", "-inf", "b", "10"]
        ZDIFF 3 x y none => ["a", "d", "e", "f"]
        ZDIFF 2 y x => []
        ZINTERCARD 2 x y LIMIT 1 => 1
        ZUNIONSTORE y 2 y x WEIGHTS 1 2 AGGREGATE MIN => 6
        ZRANGE y 0 2 WITHSCORES => ["c", "-inf", "a", "2", "b", "4"]
        ZINTERSTORE y 2 x none => 0
        EXISTS y => 0
        ZUNION 0 x => ERR at least 1 input key is needed for 'zunion' command
        ZUNION 9223372036854775807 x => ERR syntax error
        ZDIFF 1 x WEIGHTS 1 => ERR syntax error
        "#,
    );
}

#[test]
fn the_members_of_a_plain_set_score_one() {
    check_both(
        r#"
        SADD numbers 1 2 3 => 3
        ZADD z 5 2 7 a => 2
        ZUNION 2 numbers z WITHSCORES => ["1", "1", "3", "1", "2", "6", "a", "7"]
        ZINTERSTORE both 2 numbers z WEIGHTS 10 1 => 1
        ZSCORE both 2 => "15"
        ZDIFF 2 numbers z => ["1", "3"]
        ZINTERCARD 1 numbers LIMIT 2 => 2
        SET text a => OK
        ZINTER 2 none text => WRONGTYPE...
        "#,
    );
}

#[test]
fn random_members_repeat_only_with_a_negative_count() {
    check_both(
        r#"
        ZRANDMEMBER z => nil
        ZRANDMEMBER z -2 => []
        ZADD z 1 a => 1
        ZRANDMEMBER z => "a"
        ZRANDMEMBER z 2 WITHSCORES => ["a", "1"]
        ZRANDMEMBER z -2 => ["a", "a"]
        ZRANDMEMBER z -9223372036854775807 => ERR value is out of range
        "#,
    );
}

#[test]
fn a_scan_filters_by_member() {
    check_both(
        r#"
        ZADD z 1.5 a 2 b => 2
        ZSCAN z 0 MATCH a => ["0", ["a", "1.5"]]
        ZSCAN z 0 MATCH b NOSCORES => ["0", ["b"]]
        ZSCAN none 0 => ["0", []]
        "#,
    );
}
