//! Sets.

use skerry_store::set::{SetMut, SetRef};
use skerry_store::{Body, Object, Packing};

use crate::Cause;
use crate::compact::{Entry, intset, listpack};
use crate::input::Input;
use crate::output::Output;

pub(super) const PLAIN: u8 = 2;
pub(super) const INTSET: u8 = 11;
pub(super) const LISTPACK: u8 = 20;

pub(super) fn write(out: &mut Output<'_>, body: Body<'_>) {
    let set = SetRef::new(body);
    out.length(set.len() as u64);
    set.for_each(|member| out.string(member));
}

pub(super) fn read(
    value_type: u8,
    input: &mut Input<'_>,
    packing: &Packing,
) -> Result<Object, Cause> {
    let mut object = Object::empty();
    let mut set = SetMut::new(&mut object, packing);
    let mut add = |member: &[u8]| set.insert(member).then_some(()).ok_or(Cause::Damaged("a set"));
    match value_type {
        INTSET => {
            for number in intset::entries(&input.owned_string()?)? {
                add(&Entry::Integer(number).bytes())?;
            }
        }
        LISTPACK => {
            for member in listpack::entries(&input.owned_string()?)? {
                add(&member.bytes())?;
            }
        }
        _ => {
            let mut member = Vec::new();
            for _ in 0..input.length()? {
                input.string(&mut member)?;
                add(&member)?;
            }
        }
    }
    Ok(object)
}
