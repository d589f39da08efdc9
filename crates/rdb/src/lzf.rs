//! Expands LZF, with which Redis compresses long strings.

/// Expands `input` into the empty `out`. Fails unless that gives exactly `len` bytes.
pub(crate) fn expand(mut input: &[u8], len: u64, out: &mut Vec<u8>) -> Option<()> {
    while let Some(&control) = input.split_off_first() {
        let (high, low) = (usize::from(control >> 5), usize::from(control & 0x1f));
        if high == 0 {
            out.extend_from_slice(input.split_off(..low + 1)?);
        } else {
            let extra = if high == 7 { *input.split_off_first()? } else { 0 };
            let distance = (low << 8 | usize::from(*input.split_off_first()?)) + 1;
            let from = out.len().checked_sub(distance)?;
            // A copy may overlap its own output, which is how runs are encoded.
            let end = out.len() + high + usize::from(extra) + 2;
            while out.len() < end {
                out.extend_from_within(from..out.len().min(from + end - out.len()));
            }
        }
        if out.len() as u64 > len {
            return None;
        }
    }
    (out.len() as u64 == len).then_some(())
}
