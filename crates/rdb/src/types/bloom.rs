//! Bloom filters, as the value of a module named `skerry-bf`. Redis does not load one, but tools
//! that read snapshots can skip it, since each field is tagged.
//!
//! Version 1 has the first layer's capacity and probes, the expansion, the number of items, and
//! then the bits of each layer as one string.

use skerry_store::{Bloom, BloomPlan, Body, Form, Object};

use crate::Cause;
use crate::input::Input;
use crate::module::{self, tag};
use crate::output::Output;

/// The type byte of any module's value.
pub(super) const MODULE: u8 = 7;

const ID: u64 = module::id(b"skerry-bf", 1);
const DAMAGED: Cause = Cause::Damaged("a Bloom filter");

pub(super) fn write(out: &mut Output<'_>, body: Body<'_>) {
    let Form::Large(bloom) = body.form::<Bloom>() else { unreachable!("a filter is never packed") };
    let plan = bloom.plan();
    out.length(ID);
    for number in [plan.capacity, plan.probes.into(), plan.expansion.into(), bloom.items()] {
        out.length(tag::UNSIGNED);
        out.length(number);
    }
    for chunks in bloom.layers() {
        out.length(tag::STRING);
        out.length(chunks.iter().map(|chunk| chunk.len() as u64).sum());
        chunks.iter().for_each(|chunk| out.raw(chunk));
    }
    out.length(tag::END);
}

/// Refuses the value of another module, or of another version.
pub(super) fn read(input: &mut Input<'_>) -> Result<Object, Cause> {
    let id = input.length()?;
    if id != ID {
        return Err(module::unsupported(id));
    }
    let plan =
        BloomPlan { capacity: number(input)?, probes: number(input)?, expansion: number(input)? };
    let next_layer = |input: &mut Input<'_>| {
        expect(input, tag::STRING)?;
        input.owned_string()
    };
    let bloom = Bloom::restore(plan, number(input)?, || next_layer(input))?.ok_or(DAMAGED)?;
    expect(input, tag::END)?;
    Ok(Object::large(bloom))
}

fn number<N: TryFrom<u64>>(input: &mut Input<'_>) -> Result<N, Cause> {
    expect(input, tag::UNSIGNED)?;
    input.length()?.try_into().map_err(|_| DAMAGED)
}

fn expect(input: &mut Input<'_>, tag: u64) -> Result<(), Cause> {
    if input.length()? == tag { Ok(()) } else { Err(DAMAGED) }
}
