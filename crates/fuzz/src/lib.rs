//! Feeds a parser seeded mutations of sound input, and fails if one makes it panic, hang, or take
//! memory out of proportion. Nothing guides the mutations, so samples must show every form.
//!
//! A test binary that uses this gets an allocator that counts each thread's bytes.

mod mutate;

use std::io::{self, Write};
use std::panic::{self, AssertUnwindSafe};
use std::sync::Mutex;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;
use std::{env, process, thread};

use fastrand::Rng;

use crate::mutate::mutate;

/// Unless `FUZZ_ROUNDS` says otherwise.
const ROUNDS: u64 = 3000;
/// One byte of LZF can stand for 88, and one of MessagePack for a whole table.
const MEMORY_PER_BYTE: usize = 256;
/// Room for buffers of a fixed size.
const FIXED_MEMORY: usize = 2 << 20;
/// A round that takes this long is not going to end.
const PATIENCE: Duration = Duration::from_secs(60);

/// `accepts` says whether the parser took its input. It must take every sample, and some of their
/// mutations but not all.
pub fn fuzz(samples: &[impl AsRef<[u8]>], mut accepts: impl FnMut(&[u8]) -> bool) {
    let samples = Vec::from_iter(samples.iter().map(AsRef::as_ref));
    for sample in &samples {
        assert!(accepts(sample), "a sample is refused: {}", sample.escape_ascii());
    }
    let rounds = env::var("FUZZ_ROUNDS").map_or(ROUNDS, |text| text.parse().expect("a number"));
    let (latest, mut accepted) = (&Mutex::new((0, Vec::new())), 0);
    thread::scope(|scope| {
        let (_running, ended) = mpsc::channel();
        scope.spawn(move || abort_if_stuck(latest, &ended));
        for seed in 0..rounds {
            let input = mutate(&samples, &mut Rng::with_seed(seed));
            *latest.lock().unwrap() = (seed, input.clone());
            let round = || within_memory(input.len(), || accepted += u64::from(accepts(&input)));
            if panic::catch_unwind(AssertUnwindSafe(round)).is_err() {
                panic!("round {seed} failed on b\"{}\"", input.escape_ascii());
            }
        }
    });
    assert!((1..rounds).contains(&accepted), "{accepted} of {rounds} mutations were accepted");
}

/// Fails if `work` ever holds more memory than an input of `len` bytes warrants.
fn within_memory(len: usize, work: impl FnOnce()) {
    let peak = allocation_counter::measure(work).bytes_max as usize;
    assert!(peak <= FIXED_MEMORY + MEMORY_PER_BYTE * len, "{len} bytes of input took {peak}");
}

fn abort_if_stuck(latest: &Mutex<(u64, Vec<u8>)>, ended: &Receiver<()>) {
    let mut before = None;
    while ended.recv_timeout(PATIENCE) == Err(RecvTimeoutError::Timeout) {
        let (seed, input) = &*latest.lock().unwrap();
        if before.replace(*seed) == Some(*seed) {
            // What `eprintln!` writes is captured, and would be lost with the process.
            _ = writeln!(io::stderr(), "round {seed} hangs on b\"{}\"", input.escape_ascii());
            process::abort();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[should_panic(expected = "failed on")]
    fn a_parser_that_trusts_a_declared_length_is_caught() {
        fuzz(&["12"], |input| {
            let len = str::from_utf8(input).ok().and_then(|digits| digits.parse::<u32>().ok());
            len.map(|len| std::hint::black_box(vec![0u8; len.min(8 << 20) as usize])).is_some()
        });
    }
}
