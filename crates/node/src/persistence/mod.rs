mod options;

pub(crate) use options::{FileName, Fsync, SaveRules};
