//! Sets.

use skerry_store::set::{SetBuilder, SetRef};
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
    let from_entries = |members: &mut dyn ExactSizeIterator<Item = Entry<'_>>| {
        let mut set = SetBuilder::new(packing, members.len());
        members.for_each(|member| set.add(&member.bytes()));
        set.build()
    };
    let mut string = Vec::new();
    let set = match value_type {
        INTSET => {
            input.string(&mut string)?;
            from_entries(&mut intset::entries(&string)?.into_iter().map(Entry::Integer))
        }
        LISTPACK => {
            input.string(&mut string)?;
            from_entries(&mut listpack::entries(&string)?.into_iter())
        }
        _ => {
            let count = input.length()?;
            let mut set = SetBuilder::new(packing, count as usize);
            for _ in 0..count {
                input.string(&mut string)?;
                set.add(&string);
            }
            set.build()
        }
    };
    set.ok_or(Cause::Damaged("a set"))
}
