use std::ops::Range;

use super::*;
use crate::resp::Args;

group! {
    /// Sorting a list, a set or a sorted set.
    SortCommand("generic");

    /// Sorts a collection by its elements or by other keys, and returns or stores the result.
    Sort("sort", AtLeast(2), WRITE | DENYOOM,
        "key [BY pattern] [LIMIT offset count] [GET pattern [GET pattern ...]] [ASC | DESC] \
         [ALPHA] [STORE destination]")
        keys [at(1, READ), PATTERNS, DESTINATION] acl(SET | SORTEDSET | LIST | DANGEROUS);
    /// SORT without STORE, which a replica can serve.
    SortRo("sort_ro", AtLeast(2), READONLY,
        "key [BY pattern] [LIMIT offset count] [GET pattern [GET pattern ...]] [ASC | DESC] [ALPHA]")
        keys [at(1, READ), PATTERNS] acl(SET | SORTEDSET | LIST | DANGEROUS);
}

/// Patterns lead to keys that the request does not name.
const PATTERNS: KeySpec = KeySpec { search: KeySearch::Parsed(|_| 0..0), access: READ };
const DESTINATION: KeySpec = KeySpec { search: KeySearch::Parsed(destination), access: OVERWRITE };

/// The operand of the last `STORE`.
fn destination(args: Args<'_>) -> Range<usize> {
    let (mut index, mut found) = (2, 0..0);
    while index + 1 < args.len() {
        let is = |option: &str| args[index].eq_ignore_ascii_case(option.as_bytes());
        if is("store") {
            found = index + 1..index + 2;
        }
        let operands =
            if is("limit") { 2 } else { usize::from(is("store") || is("by") || is("get")) };
        index += 1 + operands;
    }
    found
}
