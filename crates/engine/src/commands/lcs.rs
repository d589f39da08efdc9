//! `LCS`: the longest subsequence that two strings share.

use std::ops::Range;

use skerry_protocol::CommandError;

use crate::parse::{integer, keyword, operand};
use crate::{Context, Outcome, Request};

pub(super) fn run(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let mut read = |at| match cx.db.string(req.key(at)) {
        Ok(value) => Ok(value.unwrap_or_default().to_vec()),
        Err(_) => Err(CommandError::new("ERR The specified keys must contain string values")),
    };
    let (first, second) = (read(1)?, read(2)?);

    let (mut wants_len, mut wants_runs, mut wants_run_lens, mut shortest) =
        (false, false, false, 0);
    let mut options = req.from(3);
    while let Some(option) = options.next() {
        match &*keyword(option) {
            b"len" => wants_len = true,
            b"idx" => wants_runs = true,
            b"withmatchlen" => wants_run_lens = true,
            b"minmatchlen" => shortest = integer(operand(&mut options)?)?.max(0) as usize,
            _ => return Err(CommandError::SYNTAX),
        }
    }
    if wants_len && wants_runs {
        return Err("ERR If you want both the length and indexes, please just use IDX.".into());
    }
    let table_size = (first.len() + 1).saturating_mul(second.len() + 1).saturating_mul(4);
    if table_size > cx.services.limits.string_len {
        let error = "ERR Insufficient memory, transient memory for LCS exceeds proto-max-bulk-len";
        return Err(error.into());
    }

    let runs = common_runs(&first, &second);
    let len = runs.iter().map(|[run, _]| run.len()).sum();
    if wants_len {
        cx.reply.count(len);
    } else if wants_runs {
        let listed = runs.iter().filter(|[run, _]| run.len() >= shortest);
        cx.reply.map(2);
        cx.reply.field("matches").array(listed.clone().count());
        for places in listed {
            cx.reply.array(2 + usize::from(wants_run_lens));
            for place in places {
                cx.reply.array(2);
                cx.reply.count(place.start);
                cx.reply.count(place.end - 1);
            }
            if wants_run_lens {
                cx.reply.count(places[0].len());
            }
        }
        cx.reply.field("len").count(len);
    } else {
        let pieces: Vec<_> = runs.into_iter().rev().map(|[run, _]| &first[run]).collect();
        cx.reply.bulk(pieces.concat());
    }
    Ok(())
}

/// The unbroken runs that make up the subsequence, last first, each as its place in both strings.
fn common_runs(first: &[u8], second: &[u8]) -> Vec<[Range<usize>; 2]> {
    // The cell at row i and column j is the answer's length for `first[..i]` and `second[..j]`.
    let width = second.len() + 1;
    let mut table = vec![0u32; (first.len() + 1) * width];
    for (i, a) in first.iter().enumerate() {
        let (above, row) = table[i * width..][..2 * width].split_at_mut(width);
        let mut left = 0;
        for ((cell, above), b) in row[1..].iter_mut().zip(above.windows(2)).zip(second) {
            left = left.max(above[1]).max(above[0] + u32::from(a == b));
            *cell = left;
        }
    }

    let (mut runs, mut i, mut j) = (Vec::<[Range<usize>; 2]>::new(), first.len(), second.len());
    while i > 0 && j > 0 {
        if first[i - 1] == second[j - 1] {
            match runs.last_mut() {
                Some([a, b]) if (a.start, b.start) == (i, j) => (a.start, b.start) = (i - 1, j - 1),
                _ => runs.push([i - 1..i, j - 1..j]),
            }
            (i, j) = (i - 1, j - 1);
        } else if table[(i - 1) * width + j] > table[i * width + j - 1] {
            i -= 1;
        } else {
            j -= 1;
        }
    }
    runs
}
