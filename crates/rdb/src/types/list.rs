//! Lists. They are written as plain sequences of strings, which every version of Redis loads.

use skerry_store::list::{End, ListMut, ListRef};
use skerry_store::{Body, Object, Packing};

use crate::Cause;
use crate::compact::{listpack, ziplist};
use crate::input::Input;
use crate::output::Output;

/// A count, then that many elements.
pub(super) const PLAIN: u8 = 1;
/// One ziplist.
pub(super) const ZIPLIST: u8 = 10;
/// A count, then that many ziplists.
pub(super) const ZIPLISTS: u8 = 14;
/// A count, then that many nodes, each of which says whether it is an element or a listpack.
pub(super) const NODES: u8 = 18;

const ELEMENT_NODE: u64 = 1;
const LISTPACK_NODE: u64 = 2;

pub(super) fn write(out: &mut Output<'_>, body: Body<'_>) {
    let list = ListRef::new(body);
    out.length(list.len() as u64);
    list.iter().for_each(|element| out.string(element));
}

pub(super) fn read(
    value_type: u8,
    input: &mut Input<'_>,
    packing: &Packing,
) -> Result<Object, Cause> {
    let (mut object, mut node) = (Object::empty(), Vec::new());
    let mut list = ListMut::new(&mut object, packing);
    for _ in 0..if value_type == ZIPLIST { 1 } else { input.length()? } {
        let container = if value_type == NODES { Some(input.length()?) } else { None };
        input.string(&mut node)?;
        let entries = match (value_type, container) {
            (PLAIN, _) | (NODES, Some(ELEMENT_NODE)) => {
                list.push(End::Tail, &node);
                continue;
            }
            (NODES, Some(LISTPACK_NODE)) => listpack::entries(&node)?,
            (NODES, _) => return Err(Cause::Damaged("a list")),
            _ => ziplist::entries(&node)?,
        };
        for entry in entries {
            list.push(End::Tail, &entry.bytes());
        }
    }
    Ok(object)
}
