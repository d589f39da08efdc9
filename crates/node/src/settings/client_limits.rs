//! The values of `client-output-buffer-limit` and `maxmemory-clients`.

use skerry_engine::OutputLimit;
use skerry_net::settings::{ByteSize, Seconds, SettingValue};

const CLASSES: [&str; 3] = ["normal", "slave", "pubsub"];

/// For each class of client, a hard limit, a soft one, and for how long that may be passed.
#[derive(Clone, Debug)]
pub struct OutputLimits([(ByteSize, ByteSize, Seconds); 3]);

impl OutputLimits {
    pub(crate) fn normal(&self) -> OutputLimit {
        self.class(0)
    }

    pub(crate) fn pubsub(&self) -> OutputLimit {
        self.class(2)
    }

    fn class(&self, index: usize) -> OutputLimit {
        let (hard, soft, Seconds(grace)) = self.0[index];
        let bytes = |ByteSize(bytes)| Some(bytes as usize).filter(|&bytes| bytes > 0);
        OutputLimit { hard: bytes(hard), soft: bytes(soft).map(|soft| (soft, grace)) }
    }
}

impl SettingValue for OutputLimits {
    const FORM: &'static str = "CLASS HARD SOFT SECONDS...";
    const SEVERAL_WORDS: bool = true;

    fn parse(text: &str) -> Result<Self, String> {
        let mut limits = OutputLimits([(ByteSize(0), ByteSize(0), Seconds(Default::default())); 3]);
        limits.update(text).map(|()| limits)
    }

    /// A class that is not named keeps its limits.
    fn update(&mut self, text: &str) -> Result<(), String> {
        let (text, mut limits) = (text.to_lowercase().replace("replica", "slave"), self.0);
        for words in Vec::from_iter(text.split_whitespace()).chunks(4) {
            let [class, hard, soft, seconds] = words else {
                return Err("Wrong number of arguments in buffer limit configuration.".into());
            };
            let class = CLASSES.iter().position(|known| known == class);
            limits
                [class.ok_or("Invalid client class specified in buffer limit configuration.")?] =
                (ByteSize::parse(hard)?, ByteSize::parse(soft)?, Seconds::parse(seconds)?);
        }
        self.0 = limits;
        Ok(())
    }

    fn render(&self) -> String {
        let classes = CLASSES.iter().zip(self.0).map(|(class, (hard, soft, seconds))| {
            format!("{class} {} {} {}", hard.0, soft.0, seconds.render())
        });
        classes.collect::<Vec<_>>().join(" ")
    }
}

/// An amount of memory, or a share of `maxmemory`.
#[derive(Clone, Copy, Debug)]
pub enum Share {
    Bytes(ByteSize),
    Percent(u32),
}

impl Share {
    /// `None` for no limit.
    pub(crate) fn of(self, ByteSize(whole): ByteSize) -> Option<usize> {
        let bytes = match self {
            Share::Bytes(ByteSize(bytes)) => bytes,
            Share::Percent(percent) => whole / 100 * u64::from(percent),
        };
        // Less would leave no room for the client that comes to raise the limit.
        (bytes > 0).then_some(bytes.max(1 << 20) as usize)
    }
}

impl SettingValue for Share {
    const FORM: &'static str = "BYTES or PERCENT%";

    fn parse(text: &str) -> Result<Self, String> {
        match text.strip_suffix('%').map(u32::parse).transpose()? {
            None => ByteSize::parse(text).map(Share::Bytes),
            Some(percent @ ..=100) => Ok(Share::Percent(percent)),
            Some(_) => Err("percentage argument must be less or equal to 100".into()),
        }
    }

    fn render(&self) -> String {
        match self {
            Share::Bytes(bytes) => bytes.render(),
            Share::Percent(percent) => format!("{percent}%"),
        }
    }
}
