//! Plans the moves that even out shards.
//!
//! Only a shard that has more than its share gives, and only one that has less takes, so no slot
//! moves that need not.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use skerry_net::cluster::Move;
use skerry_protocol::{Shard, Slot, SlotSet};

use super::Survey;

/// Memory is never even for long, so a shard within this share of the mean gives nothing.
const MEMORY_TOLERANCE: u64 = 50;

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub(crate) enum Measure {
    Slots,
    Memory,
}

/// With a shard that is `leaving`, only its slots move, and all of them do.
pub(crate) fn plan(
    shards: &[Shard],
    leaving: Option<&str>,
    measure: Measure,
    survey: &Survey,
) -> Vec<Move> {
    let weight = |slot: Slot| if measure == Measure::Slots { 1 } else { survey.0[slot.index()].1 };
    let owned: Vec<_> = shards.iter().map(|shard| SlotSet::new(&shard.slots)).collect();
    let mut loads: Vec<u64> = owned.iter().map(|slots| slots.iter().map(weight).sum()).collect();
    let mut staying: Vec<_> =
        (0..shards.len()).filter(|&at| Some(&*shards[at].name) != leaving).collect();

    // What does not divide stays with those that have most.
    staying.sort_by_key(|&at| Reverse(loads[at]));
    let (total, count) = (loads.iter().sum::<u64>(), staying.len().max(1) as u64);
    let mut shares = vec![0; shards.len()];
    for (rank, &at) in (0..).zip(&staying) {
        shares[at] = total / count + u64::from(rank < total % count);
    }
    let slack = if measure == Measure::Memory { total / count / MEMORY_TOLERANCE } else { 0 };

    let mut given = BTreeMap::<(usize, usize), Vec<Slot>>::new();
    for giver in 0..shards.len() {
        let is_leaving = Some(&*shards[giver].name) == leaving;
        if !is_leaving && (leaving.is_some() || loads[giver] <= shares[giver] + slack) {
            continue;
        }
        let mut taker = None;
        for slot in owned[giver].iter() {
            let (weight, want) = (weight(slot), |at: usize| shares[at] as i64 - loads[at] as i64);
            // Keeping to one taker for as long as it has room keeps ranges whole.
            let neediest = || staying.iter().copied().max_by_key(|&at| (want(at), Reverse(at)));
            taker = taker.filter(|&at| want(at) >= weight.max(1) as i64).or_else(neediest);
            let Some(taker) = taker else { break };
            // The slot must bring both nearer to their shares.
            let helps = want(taker).min(-want(giver)) * 2 > weight as i64;
            if is_leaving || helps && weight > 0 {
                (loads[giver], loads[taker]) = (loads[giver] - weight, loads[taker] + weight);
                given.entry((giver, taker)).or_default().push(slot);
            }
        }
    }
    let name = |at: usize| shards[at].name.clone();
    let to_move = |((from, to), slots): (_, Vec<_>)| Move {
        slots: slots.into_iter().collect(),
        from: name(from),
        to: name(to),
    };
    given.into_iter().map(to_move).collect()
}

#[cfg(test)]
mod tests {
    use skerry_protocol::{Epoch, Incarnation, Member, NodeId, Version};

    use super::*;

    fn moves(
        owned: &[&str],
        leaving: Option<&str>,
        measure: Measure,
        bytes: &[(usize, u64)],
    ) -> Vec<String> {
        let shard = |(slots, name): (&&str, char)| Shard {
            name: name.into(),
            slots: slots.parse::<SlotSet>().unwrap().ranges(),
            epoch: Epoch(1),
            master: Member { node: NodeId::default(), incarnation: Incarnation::default() },
            replicas: [].into(),
            in_sync: [].into(),
            in_sync_version: Version(1),
        };
        let mut survey = Survey(vec![(0, 0); Slot::COUNT]);
        bytes.iter().for_each(|&(slot, bytes)| survey.0[slot].1 = bytes);
        let shards: Vec<_> = owned.iter().zip('a'..).map(shard).collect();
        let moves = plan(&shards, leaving, measure, &survey);
        moves.iter().map(|it| format!("{} {}>{}", it.slots, it.from, it.to)).collect()
    }

    const THREE: [&str; 3] = ["0-5460", "5461-10922", "10923-16383"];

    #[test]
    fn a_new_shard_gets_its_share_and_nothing_else_moves() {
        assert!(moves(&THREE, None, Measure::Slots, &[]).is_empty());
        let planned = moves(&[&THREE[..], &[""]].concat(), None, Measure::Slots, &[]);
        assert_eq!(planned, ["0-1364 a>d", "5461-6826 b>d", "10923-12287 c>d"]);
    }

    #[test]
    fn a_shard_that_leaves_gives_all_even_what_is_empty() {
        assert_eq!(
            moves(&THREE, Some("c"), Measure::Slots, &[]),
            ["10923-13653 c>a", "13654-16383 c>b"]
        );
        assert_eq!(moves(&THREE[..2], Some("b"), Measure::Memory, &[]), ["5461-10922 b>a"]);
    }

    #[test]
    fn by_memory_a_slot_too_large_to_help_stays() {
        let bytes = [(0, 1000), (1, 10), (2, 10), (6000, 100)];
        assert_eq!(moves(&THREE[..2], None, Measure::Memory, &bytes), ["1-2 a>b"]);
        assert!(
            moves(&THREE[..2], None, Measure::Memory, &[(0, 500), (1, 5), (6000, 495)]).is_empty()
        );
    }
}
