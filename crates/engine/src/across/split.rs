//! Turns the effect of a command whose keys are in several slots into effects on one slot each.
//!
//! A move becomes its two halves. For anything else, each key that it has written is stated whole.

use skerry_protocol::command::{CommandId, KeyAccess, ListCommand, SetCommand, resolve};
use skerry_protocol::resp::{Args, Requests, content, encode_request};
use skerry_store::{Kind, Time};

use crate::Dataset;
use crate::effects::Mark;

impl Dataset {
    /// Rewrites what has been logged since `mark`, by a command that gave this reply.
    pub(super) fn split_effects(&mut self, mark: Mark, reply: &[u8]) {
        let effects = Requests::of(self.effects.take_since(mark)).expect("effects are requests");
        for args in effects.iter().filter(|args| &args[0] != b"SELECT") {
            self.split(args, reply);
        }
    }

    fn split(&mut self, args: Args<'_>, reply: &[u8]) {
        let command = resolve(args).expect("an effect is a command");
        if command.slot(args).is_ok() {
            return self.effects.record(self.selected, |log| log.extend_from_slice(args.resp()));
        }
        match command.id {
            CommandId::List(ListCommand::LMove | ListCommand::RPopLPush) => {
                let is_left = |at| args.get(at).map(|end: &[u8]| end.eq_ignore_ascii_case(b"left"));
                let pop = if is_left(3).unwrap_or(false) { b"LPOP" } else { b"RPOP" };
                let push = if is_left(4).unwrap_or(true) { b"LPUSH" } else { b"RPUSH" };
                self.add_effect(&[pop, &args[1]]);
                self.add_effect(&[push, &args[2], content(reply).expect("it is the element")]);
            }
            CommandId::Set(SetCommand::SMove) => {
                self.add_effect(&[b"SREM", &args[1], &args[3]]);
                self.add_effect(&[b"SADD", &args[2], &args[3]]);
            }
            _ => {
                let written = command.keys.iter().filter(|it| !it.access.contains(KeyAccess::RO));
                written
                    .flat_map(|it| it.search.positions(args))
                    .for_each(|at| self.restate(&args[at]));
            }
        }
    }

    fn restate(&mut self, key: &[u8]) {
        let Some((_, record)) = self.keyspace[self.selected].find(self.key(key)) else {
            return self.add_effect(&[b"DEL", key]);
        };
        let deadline = record.deadline().map_or(0, |Time(at)| at).to_string();
        let (deadline, body) = (deadline.as_bytes(), record.body());
        self.effects.record(self.selected, |log| match (record.kind(), record.deadline()) {
            (Kind::String, None) => encode_request(log, &[b"SET", key, body.bytes()]),
            (Kind::String, _) => {
                encode_request(log, &[b"SET", key, body.bytes(), b"PXAT", deadline])
            }
            (kind, _) => {
                let payload = skerry_rdb::dump(kind, body);
                encode_request(log, &[b"RESTORE", key, deadline, &payload, b"REPLACE", b"ABSTTL"]);
            }
        });
    }

    fn add_effect(&mut self, words: &[&[u8]]) {
        self.effects.record(self.selected, |log| encode_request(log, words));
    }
}
