//! Which changes to the sentinel group are allowed.
//!
//! Raft keeps any change safe. These rules keep the group able to decide afterwards.

use std::collections::{BTreeMap, BTreeSet};

use skerry_protocol::Address;

use super::SentinelId;
use super::change::Refusal;

/// The sentinels that vote, and where each is.
pub(crate) type Voters = BTreeMap<SentinelId, Address>;

/// The voters once `id` has the seat at `address`, in place of whoever had it.
pub(crate) fn seated(
    voters: &Voters,
    id: SentinelId,
    address: &Address,
) -> Result<Voters, Refusal> {
    if let Some(other) = voters.get(&id).filter(|&other| other != address) {
        return Err(Refusal(format!("{address} and {other} are the same sentinel, or copies")));
    }
    let mut voters = without(voters, address);
    voters.insert(id, address.clone());
    Ok(voters)
}

pub(crate) fn without(voters: &Voters, address: &Address) -> Voters {
    voters.iter().filter(|&(_, at)| at != address).map(|(&id, at)| (id, at.clone())).collect()
}

/// Refuses a group that could decide nothing with only the sentinels that are `answering`.
pub(crate) fn check(voters: &Voters, answering: &BTreeSet<SentinelId>) -> Result<(), Refusal> {
    if voters.is_empty() {
        return Err(Refusal("it is the last sentinel: add another first".into()));
    }
    let silent = voters.iter().filter(|(id, _)| !answering.contains(id));
    let silent: Vec<_> = silent.map(|(_, address)| address.to_string()).collect();
    let (left, all) = (voters.len() - silent.len(), voters.len());
    if left <= all / 2 {
        return Err(Refusal(format!(
            "only {left} of {all} sentinels would be answering, which is no majority: \
             first bring back or remove {}",
            silent.join(", "),
        )));
    }
    Ok(())
}

/// Whether the seat of `id` may go to `address`.
pub(crate) fn check_move(
    voters: &Voters,
    answering: &BTreeSet<SentinelId>,
    id: SentinelId,
    address: &Address,
) -> Result<(), Refusal> {
    let reason = match voters.get(&id) {
        None => "it is no longer a member".into(),
        Some(old) if old == address => return Ok(()),
        Some(old) if answering.contains(&id) => format!("it is still running at {old}"),
        _ if voters.values().any(|at| at == address) => format!("{address} is another member's"),
        _ => return Ok(()),
    };
    Err(Refusal(reason))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(port: u16) -> Address {
        Address::new("s", port)
    }

    fn three() -> Voters {
        [(1, at(1)), (2, at(2)), (3, at(3))].into()
    }

    #[test]
    fn a_seat_has_one_sentinel_and_a_sentinel_one_seat() {
        assert_eq!(seated(&three(), 9, &at(3)), Ok([(1, at(1)), (2, at(2)), (9, at(3))].into()));
        assert_eq!(seated(&three(), 9, &at(4)).unwrap().len(), 4);
        assert!(seated(&three(), 1, &at(4)).unwrap_err().0.contains("the same sentinel"));
    }

    #[test]
    fn a_majority_must_be_left_answering() {
        let answering = [1, 2].into();
        assert_eq!(check(&without(&three(), &at(3)), &answering), Ok(()));
        assert!(check(&without(&three(), &at(2)), &answering).unwrap_err().0.ends_with("s:3"));
        assert!(check(&Voters::new(), &answering).unwrap_err().0.contains("the last sentinel"));
    }

    #[test]
    fn only_a_silent_member_moves_and_only_to_a_free_address() {
        let refusal = |id, port| check_move(&three(), &[1, 2].into(), id, &at(port)).err();
        assert_eq!((refusal(3, 4), refusal(3, 3)), (None, None));
        assert!(refusal(2, 4).unwrap().0.contains("still running at s:2"));
        assert!(refusal(3, 1).unwrap().0.contains("another member's"));
        assert!(refusal(9, 4).unwrap().0.contains("no longer a member"));
    }
}
