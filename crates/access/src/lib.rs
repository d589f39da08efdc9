//! Users, their passwords, and what each may do, by the rules of Redis's ACLs.
//!
//! A process has one [`Access`], which any thread may ask. A connection has a [`Login`], which
//! holds its user as it last was, so that checking a request takes no lock. There are no sockets,
//! files or clock here.

mod access;
mod command;
mod commands;
mod edit;
mod log;
mod login;
mod password;
mod rule;
mod selector;
mod shared;
mod user;
mod users;

pub use access::{Access, Options};
pub use command::Chore;
pub use edit::{Edit, Edited};
pub use log::{Place, Scene};
pub use login::{Login, Refusal};
pub use rule::conceal;
pub use selector::{Denial, NewChannels};
pub use user::User;
pub use users::{DEFAULT, LineError, Users};
