//! Bloom filters, with the replies and errors of RedisBloom, some of which have no error code.

use skerry_protocol::CommandError;
use skerry_protocol::command::BloomCommand;
use skerry_protocol::number::{parse_double, parse_integer};
use skerry_protocol::resp::Reply;
use skerry_store::{
    Bloom, BloomFull, BloomPlan, Content, Form, FormMut, Keep, Key, Kind, Object, Structure,
};

use crate::changes::Event;
use crate::parse::keyword;
use crate::{Context, Dataset, Outcome, Request};

const NOT_FOUND: CommandError = CommandError::new("ERR not found");
const NEVER_PACKED: &str = "a filter is never packed";

pub(super) fn run(command: BloomCommand, cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    use BloomCommand::*;

    match command {
        Reserve => reserve(cx, req),
        Add => add(cx, req),
        MAdd => add_all(cx, req, 2, Some(Options::DEFAULT)),
        Insert => insert(cx, req),
        Exists => exists(cx, req),
        MExists => {
            cx.reply.array(req.len() - 2);
            exists(cx, req)
        }
        Card => card(cx, req),
        Info => info(cx, req),
    }
}

/// How a filter is to be created.
#[derive(Clone, Copy)]
struct Options {
    capacity: u64,
    error_rate: f64,
    /// Zero for a filter that does not scale.
    expansion: u16,
}

impl Options {
    const DEFAULT: Options = Options { capacity: 100, error_rate: 0.01, expansion: 2 };

    fn create(self) -> Outcome<Bloom> {
        let plan = BloomPlan::new(self.capacity, self.error_rate.min(0.25), self.expansion);
        Bloom::new(plan).ok_or("ERR Insufficient memory to create filter".into())
    }
}

fn valid_capacity(capacity: i64) -> Option<u64> {
    (1..=1 << 30).contains(&capacity).then_some(capacity as u64)
}

fn valid_error_rate(rate: f64) -> Option<f64> {
    (0.0 < rate && rate < 1.0).then_some(rate)
}

fn valid_expansion(expansion: i64) -> Option<u16> {
    (0..=32_768).contains(&expansion).then_some(expansion as u16)
}

fn reserve(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    if req.len() > 7 {
        return Err(CommandError::wrong_arity(req.command.name));
    }
    let error_rate = valid_error_rate(parse_double(&req[2]).ok_or("ERR bad error rate")?)
        .ok_or("ERR error rate must be in the range (0.000000, 1.000000)")?;
    let capacity = valid_capacity(parse_integer(&req[3]).ok_or("ERR bad capacity")?)
        .ok_or("ERR capacity must be in the range [1, 1073741824]")?;
    let (mut args, mut expansion, mut scales) = (req.from(4), None, true);
    while let Some(option) = args.next() {
        match &*keyword(option) {
            b"nonscaling" => scales = false,
            b"expansion" => {
                let number = parse_integer(args.next().ok_or("ERR no expansion")?);
                expansion = Some(number.ok_or("ERR bad expansion")?);
            }
            _ => return Err(CommandError::SYNTAX),
        }
    }
    let expansion = match (expansion, scales) {
        (None | Some(0), false) => 0,
        (Some(_), false) => return Err("Nonscaling filters cannot expand".into()),
        (None, true) => Options::DEFAULT.expansion,
        (Some(stated), true) => {
            valid_expansion(stated).ok_or("ERR expansion must be in the range [0, 32768]")?
        }
    };

    let key = req.key(1);
    if cx.db.find_as(key, Kind::Bloom)?.is_some() {
        return Err("ERR item exists".into());
    }
    store(cx.db, key, Options { capacity, error_rate, expansion }.create()?);
    cx.db.changed(key, Event::Bloom("bloom.reserve"));
    cx.reply.ok();
    Ok(())
}

fn add(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let mut outcome = Ok(false);
    edit(cx.db, req.key(1), Some(Options::DEFAULT), |bloom| {
        outcome = bloom.insert(&req[2]);
        outcome == Ok(true)
    })?;
    cx.reply.boolean(outcome.map_err(refusal)?);
    Ok(())
}

fn insert(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    let too_few = || CommandError::wrong_arity(req.command.name);
    let (mut options, mut creates, mut scales) = (Options::DEFAULT, true, true);
    let mut args = req.from(2);
    loop {
        let mut next = || args.next().ok_or_else(too_few);
        match &*keyword(next()?) {
            b"items" => break,
            b"nocreate" => creates = false,
            b"nonscaling" => scales = false,
            b"capacity" => {
                let capacity = parse_integer(next()?).and_then(valid_capacity);
                options.capacity = capacity.ok_or("Bad capacity")?;
            }
            b"error" => {
                let rate = parse_double(next()?).and_then(valid_error_rate);
                options.error_rate = rate.ok_or("Bad error rate")?;
            }
            b"expansion" => {
                let expansion = parse_integer(next()?).and_then(valid_expansion);
                options.expansion = expansion.ok_or("Bad expansion")?;
            }
            _ => return Err("Unknown argument received".into()),
        }
    }
    if args.len() == 0 {
        return Err(too_few());
    }
    if !scales {
        options.expansion = 0;
    }
    add_all(cx, req, req.len() - args.len(), creates.then_some(options))
}

/// Adds the items from argument `first` on. If the filter fills up, the reply ends with an error in
/// the place of the item that did not fit.
fn add_all(
    cx: &mut Context<'_>,
    req: &Request<'_>,
    first: usize,
    if_missing: Option<Options>,
) -> Outcome {
    edit(cx.db, req.key(1), if_missing, |bloom| {
        let mut has_added = false;
        cx.reply.counted(Reply::array, |reply| {
            for (item, replies) in req.from(first).zip(1..) {
                match bloom.insert(item) {
                    Ok(is_new) => {
                        has_added |= is_new;
                        reply.boolean(is_new);
                    }
                    Err(full) => {
                        reply.error(refusal(full));
                        return replies;
                    }
                }
            }
            req.len() - first
        });
        has_added
    })
}

fn exists(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    // A key of another type is no error here: it just has no items.
    let bloom = read(cx.db, req.key(1)).unwrap_or(None);
    req.from(2).for_each(|item| cx.reply.boolean(bloom.is_some_and(|bloom| bloom.contains(item))));
    Ok(())
}

fn card(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    cx.reply.integer(read(cx.db, req.key(1))?.map_or(0, Bloom::items) as i64);
    Ok(())
}

fn info(cx: &mut Context<'_>, req: &Request<'_>) -> Outcome {
    if req.len() > 3 {
        return Err(CommandError::wrong_arity(req.command.name));
    }
    let bloom = read(cx.db, req.key(1))?.ok_or(NOT_FOUND)?;
    let expansion = Some(bloom.plan().expansion.into()).filter(|&expansion| expansion > 0);
    let facts = [
        ("capacity", "Capacity", Some(bloom.capacity() as usize)),
        ("size", "Size", Some(bloom.memory_usage())),
        ("filters", "Number of filters", Some(bloom.layers().len())),
        ("items", "Number of items inserted", Some(bloom.items() as usize)),
        ("expansion", "Expansion rate", expansion),
    ];
    let chosen = match req.get(2) {
        None => &facts[..],
        Some(wanted) => {
            let fact = facts.iter().find(|(name, ..)| wanted.eq_ignore_ascii_case(name.as_bytes()));
            std::slice::from_ref(fact.ok_or("Invalid information value")?)
        }
    };
    let has_labels = chosen.len() > 1 || cx.reply.is_resp3();
    if has_labels {
        cx.reply.map(chosen.len())
    } else {
        cx.reply.array(1)
    }
    for &(_, label, value) in chosen {
        if has_labels {
            cx.reply.status(label);
        }
        match value {
            Some(number) => cx.reply.count(number),
            None => cx.reply.null(),
        }
    }
    Ok(())
}

fn read<'a>(db: &'a mut Dataset, key: Key<'_>) -> Outcome<Option<&'a Bloom>> {
    Ok(db.body(key, Kind::Bloom)?.map(|body| match body.form() {
        Form::Large(bloom) => bloom,
        Form::Packed(_) => unreachable!("{NEVER_PACKED}"),
    }))
}

/// Runs `add` on a filter, or on a new one. It returns whether it added anything, as it always does
/// to a new one.
fn edit(
    db: &mut Dataset,
    key: Key<'_>,
    if_missing: Option<Options>,
    add: impl FnOnce(&mut Bloom) -> bool,
) -> Outcome {
    let has_added = match db.find_as(key, Kind::Bloom)? {
        Some(found) => db.edit(found, |object| match object.form_mut() {
            FormMut::Large(bloom) => (add(bloom), Keep::Yes),
            FormMut::Packed(_) => unreachable!("{NEVER_PACKED}"),
        }),
        None => {
            let mut bloom = if_missing.ok_or(NOT_FOUND)?.create()?;
            let has_added = add(&mut bloom);
            store(db, key, bloom);
            has_added
        }
    };
    if has_added {
        db.changed(key, Event::Bloom("bloom.add"));
    }
    Ok(())
}

fn store(db: &mut Dataset, key: Key<'_>, bloom: Bloom) {
    db.put(key, None, Kind::Bloom, Content::Object(Object::large(bloom)), None);
}

fn refusal(full: BloomFull) -> &'static str {
    match full {
        BloomFull::NotScaling => "ERR non scaling filter is full",
        BloomFull::TooLarge => "ERR problem inserting into filter",
    }
}
