//! `COMMAND` and the `HELP` subcommands: the table, as clients read it.

use super::on_sentinel::sentinel_rows;
use super::syntax::{self, Argument, Repeat, Shape};
use super::{
    Arity, Command, Flags, IntrospectionCommand, KeyAccess, KeySearch, KeySpec, Merge, Route,
    Unresolved, all, resolve,
};
use crate::resp::{Args, OwnedArgs, Reply};
use crate::{CommandError, glob};

/// Answers `COMMAND` or one of its subcommands.
pub fn reply_command(
    which: IntrospectionCommand,
    args: Args<'_>,
    reply: &mut Reply,
) -> Result<(), CommandError> {
    reply_command_among(all(), which, args, reply)
}

/// The same, for a server that has only `rows`.
pub fn reply_command_among(
    rows: impl Iterator<Item = &'static Command> + Clone,
    which: IntrospectionCommand,
    args: Args<'_>,
    reply: &mut Reply,
) -> Result<(), CommandError> {
    use IntrospectionCommand::*;

    let by_name = |name| rows.clone().find(|it| it.name.as_bytes().eq_ignore_ascii_case(name));
    let top_level = || rows.clone().filter(|command| command.container().is_none());
    let named = || -> Vec<_> {
        if args.len() > 2 {
            args.from(2).map(by_name).collect()
        } else {
            top_level().map(Some).collect()
        }
    };
    match which {
        Command | Info => {
            let commands = named();
            reply.array(commands.len());
            for command in commands {
                match command {
                    Some(command) => info(command, reply),
                    None => reply.null(),
                }
            }
        }
        Docs => docs(named().into_iter().flatten(), reply),
        Count => reply.count(top_level().count()),
        List => list(rows, args, reply)?,
        GetKeys => keys(args, false, reply)?,
        GetKeysAndFlags => keys(args, true, reply)?,
        Help => reply_help(&args[0], reply),
    }
    Ok(())
}

/// Lists the subcommands of `container`.
pub fn reply_help(container: &[u8], reply: &mut Reply) {
    let container =
        all().chain(sentinel_rows()).find(|it| container.eq_ignore_ascii_case(it.name.as_bytes()));
    let container = container.expect("HELP was resolved as its subcommand");
    reply.array(1 + 2 * container.subcommands().count());
    let name = container.name.to_uppercase();
    reply.status(format!("{name} <subcommand> [<arg> [value] [opt] ...]. Subcommands are:"));
    for subcommand in container.subcommands() {
        reply.status(&subcommand.usage()[name.len() + 1..]);
        reply.status(format!("    {}", subcommand.summary.trim()));
    }
}

fn info(command: &Command, reply: &mut Reply) {
    reply.array(10);
    reply.bulk(command.name);
    reply.integer(match command.arity {
        Arity::Exactly(count) => i64::from(count),
        Arity::AtLeast(count) => -i64::from(count),
    });

    let mut flags =
        lower_names((command.flags - Flags::MAY_REPLICATE - Flags::FOR_MEMBERS).iter_names());
    let (fixed_keys, movable) = fixed_keys(command);
    flags.extend(movable.then(|| "movablekeys".to_owned()));
    statuses(flags, reply);
    fixed_keys.into_iter().for_each(|number| reply.integer(number));

    let categories = lower_names(command.categories().iter_names());
    statuses(categories.iter().map(|name| format!("@{name}")).collect(), reply);

    let tips = tips(command.route);
    reply.set(tips.len());
    tips.iter().for_each(|tip| reply.bulk(tip));

    reply.counted(Reply::set, |reply| command.keys.iter().map(|spec| key_specs(spec, reply)).sum());

    let count = command.subcommands().count();
    if count == 0 {
        reply.set(0)
    } else {
        reply.array(count)
    }
    command.subcommands().for_each(|subcommand| info(subcommand, reply));
}

/// The first key, last key and step of the keys at fixed places, and whether there are others.
fn fixed_keys(command: &Command) -> ([i64; 3], bool) {
    let (mut fixed, mut movable) = (None, false);
    for spec in command.keys {
        let KeySearch::Range { first, last, step } = spec.search else {
            movable = true;
            continue;
        };
        fixed.get_or_insert([first.into(), 0, step.into()])[1] = last.into();
    }
    (fixed.unwrap_or_default(), movable)
}

fn tips(route: Route) -> Vec<String> {
    let (request, merge) = match route {
        Route::ByKeys => return Vec::new(),
        Route::SplitByKeys(merge) => ("multi_shard", merge),
        Route::AllShards(merge) => ("all_shards", merge),
        Route::AllNodes(merge) => ("all_nodes", merge),
        Route::Special => ("special", Merge::Special),
    };
    let response = match merge {
        Merge::Concatenate => None,
        Merge::AllSucceeded => Some("all_succeeded"),
        Merge::OneSucceeded => Some("one_succeeded"),
        Merge::Sum => Some("agg_sum"),
        Merge::Min => Some("agg_min"),
        Merge::And => Some("agg_logical_and"),
        Merge::Special => Some("special"),
    };
    let response = response.map(|policy| format!("response_policy:{policy}"));
    [format!("request_policy:{request}")].into_iter().chain(response).collect()
}

/// Writes a spec, or one for each of its keywords, and returns how many.
fn key_specs(spec: &KeySpec, reply: &mut Reply) -> usize {
    let begin = |kind, fields, reply: &mut Reply| {
        reply.map(3);
        key_access(spec.access, reply.field("flags"));
        search_step("begin_search", kind, fields, reply);
    };
    let begin_at = |index: u8, reply: &mut Reply| {
        begin("index", 1, reply);
        reply.field("index").integer(index.into());
    };
    let find = |kind, fields: &[(&str, i64)], reply: &mut Reply| {
        search_step("find_keys", kind, fields.len(), reply);
        fields.iter().for_each(|&(name, number)| reply.field(name).integer(number));
    };
    let range = |last, step, limit| [("lastkey", last), ("keystep", step), ("limit", limit)];

    match spec.search {
        KeySearch::Range { first, last, step } => {
            let last = if last < 0 { last } else { last - first as i8 };
            begin_at(first, reply);
            find("range", &range(last.into(), step.into(), 0), reply);
        }
        KeySearch::Counted { at } => {
            begin_at(at, reply);
            find("keynum", &[("keynumidx", 0), ("firstkey", 1), ("keystep", 1)], reply);
        }
        KeySearch::Parsed(_) => {
            begin("unknown", 0, reply);
            find("unknown", &[], reply);
        }
        KeySearch::Introduced(keyword, _) => {
            let keys = if keyword.takes_half { range(-1, 1, 2) } else { range(0, 1, 0) };
            for word in keyword.words {
                begin("keyword", 2, reply);
                reply.field("keyword").bulk(word);
                reply.field("startfrom").integer(keyword.from.into());
                find("range", &keys, reply);
            }
            return keyword.words.len();
        }
    }
    1
}

/// Opens one of a spec's two steps. So many fields are to follow.
fn search_step(name: &str, kind: &str, fields: usize, reply: &mut Reply) {
    reply.field(name).map(2);
    reply.field("type").bulk(kind);
    reply.field("spec").map(fields);
}

fn key_access(access: KeyAccess, reply: &mut Reply) {
    let spell = |name: &str| if name.len() == 2 { name.to_owned() } else { name.to_lowercase() };
    statuses(access.iter_names().map(|(name, _)| spell(name)).collect(), reply);
}

fn docs(commands: impl Iterator<Item = &'static Command> + Clone, reply: &mut Reply) {
    reply.map(commands.clone().count());
    for command in commands {
        let subcommands: Vec<_> = command.subcommands().collect();
        let syntax = if subcommands.is_empty() { command.syntax } else { "" };
        reply
            .field(command.name)
            .map(2 + usize::from(!subcommands.is_empty() || !syntax.is_empty()));
        reply.field("summary").bulk(command.summary.trim());
        reply.field("group").bulk(command.id.group().name);
        if !subcommands.is_empty() {
            docs(subcommands.into_iter(), reply.field("subcommands"));
        } else if !syntax.is_empty() {
            let parsed = syntax::parse(syntax).expect("a test parses every row");
            arguments(&parsed, !command.keys.is_empty(), reply.field("arguments"));
        }
    }
}

fn arguments(all: &[Argument], has_keys: bool, reply: &mut Reply) {
    reply.array(all.len());
    for argument in all {
        let (kind, parts) = match &argument.shape {
            Shape::Token => ("pure-token", None),
            Shape::Value(name) if has_keys && names_a_key(name) => ("key", None),
            Shape::Value(_) => ("string", None),
            Shape::OneOf(parts) => ("oneof", Some(parts)),
            Shape::Block(parts) => ("block", Some(parts)),
        };
        let flags = [
            ("optional", argument.is_optional),
            ("multiple", argument.repeat != Repeat::No),
            ("multiple_token", argument.repeat == Repeat::WithToken),
        ];
        let flags = Vec::from_iter(flags.iter().filter(|it| it.1).map(|it| it.0.to_owned()));

        reply.map(3 + usize::from(argument.token.is_some()) + usize::from(!flags.is_empty()));
        reply.field("name").bulk(argument.name());
        reply.field("type").bulk(kind);
        argument.token.inspect(|token| reply.field("token").bulk(token));
        if !flags.is_empty() {
            statuses(flags, reply.field("flags"));
        }
        match parts {
            Some(parts) => arguments(parts, has_keys, reply.field("arguments")),
            None => reply.field("display_text").bulk(argument.name()),
        }
    }
}

fn names_a_key(name: &str) -> bool {
    let name = name.trim_end_matches(char::is_numeric);
    name.ends_with("key") || matches!(name, "source" | "destination")
}

fn list(
    rows: impl Iterator<Item = &'static Command>,
    args: Args<'_>,
    reply: &mut Reply,
) -> Result<(), CommandError> {
    let words: Vec<_> = args.from(2).map(<[u8]>::to_ascii_lowercase).collect();
    let words: Vec<&[u8]> = words.iter().map(Vec::as_slice).collect();
    let wanted: Box<dyn Fn(&Command) -> bool> = match words[..] {
        [] => Box::new(|_| true),
        [b"filterby", b"module", _] => Box::new(|_| false),
        [b"filterby", b"pattern", pattern] => {
            Box::new(|c| glob::matches(pattern, c.name.as_bytes()))
        }
        [b"filterby", b"aclcat", category] => Box::new(move |command| {
            let mut categories = command.categories().iter_names();
            categories.any(|(name, _)| name.as_bytes().eq_ignore_ascii_case(category))
        }),
        _ => return Err(CommandError::SYNTAX),
    };
    reply.bulks(rows.filter(|c| wanted(c)).map(|c| c.name).collect::<Vec<_>>());
    Ok(())
}

fn keys(args: Args<'_>, with_access: bool, reply: &mut Reply) -> Result<(), CommandError> {
    let request = OwnedArgs::new(&args.from(2).collect::<Vec<_>>());
    let request = request.args();
    let real_keys = |command: &'static Command| {
        command.keys.iter().filter(|spec| !spec.access.contains(KeyAccess::NOT_KEY))
    };
    let command = match resolve(request) {
        Err(Unresolved::Unknown(_)) => return Err("ERR Invalid command specified".into()),
        Ok(command) | Err(Unresolved::WrongArity(command)) if real_keys(command).count() == 0 => {
            return Err("ERR The command has no key arguments".into());
        }
        Err(_) => return Err("ERR Invalid number of arguments specified for command".into()),
        Ok(command) => command,
    };
    let found: Vec<_> = real_keys(command)
        .flat_map(|spec| spec.search.positions(request).map(move |at| (request.at(at), spec)))
        .collect();
    if found.is_empty() && !command.has(Flags::NO_MANDATORY_KEYS) {
        return Err("ERR Invalid arguments specified for command".into());
    }
    reply.array(found.len());
    for (key, spec) in found {
        if with_access {
            reply.array(2);
            reply.bulk(key);
            key_access(command.key_access(spec, request), reply);
        } else {
            reply.bulk(key);
        }
    }
    Ok(())
}

fn lower_names<T>(names: impl Iterator<Item = (&'static str, T)>) -> Vec<String> {
    names.map(|(name, _)| name.to_lowercase()).collect()
}

fn statuses(words: Vec<String>, reply: &mut Reply) {
    reply.set(words.len());
    words.iter().for_each(|word| reply.status(word));
}
