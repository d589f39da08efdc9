//! Files of both formats, loaded and rewritten.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::PathBuf;

use skerry_protocol::Address;
use tempfile::TempDir;

use super::*;

crate::settings! {
    struct Sample {
        /// The port,
        /// for clients.
        port: u16 = "6379", fixed;
        /// A switch.
        guarded: bool = "no", live;
        /// A size.
        backlog_size: ByteSize = "1mb", live, aliases ["history-size"];
        /// A list.
        sentinels: Vec<Address> = "", fixed;
        /// An address.
        replicaof: Option<Address> = "", live, aliases ["slaveof"];
        /// Rules.
        save: Vec<u32> = "9 9", live + Repeated;
        /// A password.
        auth: Option<String> = "", live + Secret;
        /// A repair.
        cut: Option<u32> = "", fixed + OneStart;
        /// A folder.
        dir: PathBuf = ".", fixed;
    }
    dialect = Dialect {
        absent: &[
            Absent::ignored("hz percentiles..."),
            Absent::warned("timeout", |it| it == "0", "clients stay"),
            Absent::refused("password|pass", str::is_empty, "there are none"),
            Absent::refused("user...", |it| it == "default", "there are none"),
        ],
    };
}

type Pairs<'a> = &'a [(&'a str, &'a str)];

/// A folder whose settings file is called `main`. In texts, `@` stands for the folder's path.
struct Folder(TempDir);

impl Folder {
    fn with(files: Pairs<'_>) -> Folder {
        let folder = Folder(TempDir::new().unwrap());
        fs::create_dir(folder.path("sub")).unwrap();
        for (name, text) in files {
            fs::write(folder.path(name), text.replace('@', folder.root())).unwrap();
        }
        folder
    }

    fn root(&self) -> &str {
        self.0.path().to_str().unwrap()
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    fn load(&self, flags: Pairs<'_>) -> Result<Sample, String> {
        let flags = Vec::from_iter(flags.iter().map(|&(name, value)| (name.into(), value.into())));
        load(Some(&self.path("main")), &flags)
            .map_err(|error| format!("{error:#}").replace(self.root(), "@"))
    }

    /// The file after a start with `flags`, then `changes`, then a rewrite.
    fn rewritten(&self, flags: Pairs<'_>, changes: Pairs<'_>) -> String {
        let mut sample = self.load(flags).unwrap();
        for (name, value) in changes {
            (Sample::find(name).unwrap().set)(&mut sample, value).unwrap();
            sample.provenance.forget(name);
        }
        let [once, twice] = [(); 2].map(|()| {
            rewrite(&sample).unwrap();
            fs::read_to_string(self.path("main")).unwrap().replace(self.root(), "@")
        });
        assert_eq!(once, twice);
        let reloaded = self.load(&[]).unwrap();
        for row in changes.iter().map(|(name, _)| Sample::find(name).unwrap()) {
            assert_eq!((row.get)(&reloaded), (row.get)(&sample));
        }
        once
    }
}

/// The settings that differ from their defaults, or the error.
fn outcome(files: Pairs<'_>, flags: Pairs<'_>) -> String {
    let folder = Folder::with(files);
    let describe = |sample: Sample| {
        let rows =
            Sample::TABLE.iter().filter(|row| (row.get)(&sample) != (row.get)(&Sample::default()));
        Vec::from_iter(rows.map(|row| format!("{}={}", row.name(), (row.get)(&sample)))).join("|")
    };
    folder.load(flags).map_or_else(|error| error, describe).replace(folder.root(), "@")
}

fn read(text: &str) -> String {
    outcome(&[("main", text)], &[])
}

#[test]
fn the_table_describes_the_struct() {
    let port = Sample::find("PORT").unwrap();
    assert_eq!((port.help, port.default, port.live), ("The port, for clients.", "6379", false));
    assert!(Sample::find("history-size").unwrap().live);
    assert_eq!(read("# nothing"), "");
}

#[test]
fn both_formats_may_be_written_naturally_and_come_from_windows() {
    let toml = "port = 7000\nguarded = true\nHistory_Size = '2k'\n\
                sentinels = [\n'a:1',\n'b:2',\n]\nauth = \"a\\tb #\" # why\n";
    let redis = "  # it's\nguarded yes\nPORT\t7000\n\nHistory-Size '2k' \nsentinels a:1 b:2\nauth \"a\\x09b #\"";
    for text in [toml, redis] {
        for text in [text, &format!("\u{feff}{}", text.replace('\n', "\r\n"))] {
            let expected = "port=7000|guarded=yes|backlog-size=2000|sentinels=a:1 b:2|auth=a\tb #";
            assert_eq!(read(text), expected);
        }
    }
}

#[test]
fn a_comment_in_another_encoding_is_read_past_and_kept() {
    let folder = Folder::with(&[]);
    fs::write(folder.path("main"), b"# caf\xe9\nport 1\n").unwrap();
    rewrite(&folder.load(&[("port", "2")]).unwrap()).unwrap();
    assert_eq!(fs::read(folder.path("main")).unwrap(), b"# caf\xe9\nport 2\n");
}

#[test]
fn repeated_lines_and_flags_add_up_as_in_redis() {
    assert_eq!(read("save 1 2\nsave 3 4"), "save=1 2 3 4");
    assert_eq!(read("save 1 2\nsave \"\""), "save=");
    assert_eq!(read("save 1 2\nsave ''\nsave 3 4"), "save=3 4");
    let flags = [("save", "3 4"), ("save", "5 6")];
    assert_eq!(outcome(&[("main", "save 1 2")], &flags), "save=1 2 3 4 5 6");
    assert_eq!(outcome(&[("main", "save = [1, 2]")], &flags), "save=3 4 5 6");
}

#[test]
fn a_mistake_is_named_with_its_place_and_never_with_a_secret() {
    for (text, expected) in [
        (
            "port = 1\n\nbaklog-size = 1",
            "`baklog-size` on line 3 of @/main; the nearest known one is `backlog-size`",
        ),
        (
            "port 1\npasword hunter2",
            "`pasword` on line 2 of @/main; the nearest known one is `password`",
        ),
        ("port 70000", "invalid value \"70000\" for `port` on line 1 of @/main: argument must"),
        ("[node]\nport = 1", "`node` on line 1 of @/main is a table"),
        ("dir.name = 1", "`dir` on line 1 of @/main is a table"),
        ("port = 1\nauth = hunter2", "@/main is not valid TOML: line 2"),
        ("auth hunter2\nport = 1", "@/main is not valid TOML: line 1"),
        ("auth = 'hunter2", "@/main is not valid TOML: line 1"),
        ("auth 'hunter2", "unbalanced quotes on line 1 of @/main"),
        ("auth hunter2 # mine", "`auth` on line 1 of @/main takes one value"),
        ("port 1\nhz 1\nauth=hunter2", "expected a name, a space and a value on line 3"),
        ("port 1\nhunter2", "on line 2 of @/main has no value"),
        ("password hunter2", "cannot honour `password` on line 1 of @/main: there are none"),
        ("user ann >hunter2\nuser default", "cannot honour `user` on line 1"),
        ("# old\rport 1\r", "bare carriage return on line 1"),
        ("p\0o\0r\0t\0", "is not text in UTF-8"),
    ] {
        let error = read(text);
        assert!(error.contains(expected) && !error.contains("hunter2"), "{text:?}: {error}");
    }
}

#[test]
fn an_absent_directive_is_judged_by_its_last_value_and_logged_once() {
    let folder = Folder::with(&[("main", "hz 1\nHZ 2\npassword x\npercentiles 5 9\ntimeout 5")]);
    let sample = folder.load(&[("pass", "")]).unwrap();
    assert_eq!(
        Vec::from_iter(sample.provenance.warnings()).join("\n").replace(folder.root(), "@"),
        "these Redis directives have no effect here: hz, pass, percentiles\n\
         `timeout` on line 5 of @/main has no effect: clients stay"
    );
}

#[test]
fn includes_are_read_in_place_from_the_latest_dir() {
    let main = "port 1\ninclude @/first\ndir @/sub\ninclude *.conf\ninclude none/*\nsave 4";
    let files = [
        ("main", main),
        ("first", "port 2\nsave 1"),
        ("sub/b.conf", "save 3"),
        ("sub/a.conf", "include shared\ninclude shared"),
        ("sub/.hidden.conf", "save 0"),
        ("sub/shared", "save 2"),
    ];
    assert_eq!(outcome(&files, &[]), "port=2|save=1 2 2 3 4|dir=@/sub");
}

#[test]
fn a_bad_include_is_traced() {
    let included = |text| outcome(&[("main", "include @/other"), ("other", text)], &[]);
    assert!(included("\nport x").contains("`port` on line 2 of @/other"));
    assert!(included("include @/sub/../main").ends_with("@/sub/../main includes itself"));
    let missing = "on line 1 of @/other: cannot read the settings file @/gone";
    assert!(included("include @/gone").contains(missing));
}

#[test]
fn a_rewrite_changes_only_the_lines_that_differ() {
    let text = "\u{feff}# mine\r\nHistory-Size 64mb\r\nsave 1 2\r\nhz 10\r\nsave 3 4\r\n\
                slaveof a 1\r\ncut 5\r\n# end";
    let changes = [("save", "5 6"), ("replicaof", ""), ("auth", "a \"é\"\n")];
    assert_eq!(
        Folder::with(&[("main", text)]).rewritten(&[("port", "1")], &changes),
        "\u{feff}# mine\r\nHistory-Size 64mb\r\nhz 10\r\nsave 5 6\r\n# end\r\n\
         # Generated by CONFIG REWRITE\r\nport 1\r\nauth \"a \\\"\\xc3\\xa9\\\"\\n\"\r\n"
    );
}

#[test]
fn toml_is_rewritten_as_toml() {
    let text =
        "\u{feff}port = 1 # mine\nsave = [\n1,\n2,\n]\nbacklog_size = '1kb'\ncut = 5 # once\n";
    let changes = [("port", "2"), ("save", ""), ("guarded", "yes"), ("auth", "007")];
    assert_eq!(
        Folder::with(&[("main", text)]).rewritten(&[], &changes),
        "\u{feff}port = 2 # mine\nsave = \"\"\nbacklog_size = '1kb'\n # once\n\
         # Generated by CONFIG REWRITE\nguarded = true\nauth = \"007\"\n"
    );
}

#[test]
fn a_rewrite_overrides_included_files_and_still_finds_them() {
    let main = "port 1\ndir @/sub\ninclude other\nsave 3 4\n";
    let folder = Folder::with(&[("main", main), ("sub/other", "port 2\nsave 1 2\nslaveof a 1")]);
    let changes = [("port", "3"), ("save", "5 6"), ("replicaof", ""), ("dir", "/else where")];
    assert_eq!(
        folder.rewritten(&[], &changes),
        "dir @/sub\ninclude other\n# Generated by CONFIG REWRITE\n\
         port 3\nreplicaof no one\nsave \"\"\nsave 5 6\ndir \"/else where\"\n"
    );
}

#[test]
fn a_secret_or_a_repair_given_by_a_flag_stays_out_of_the_file() {
    let (folder, flags) = (Folder::with(&[("main", "port 1\n")]), [("auth", "a"), ("cut", "5")]);
    assert_eq!(folder.rewritten(&flags, &[]), "port 1\n");
    assert!(folder.rewritten(&flags, &[("auth", "b")]).ends_with("\nauth b\n"));
}

#[test]
fn a_rewrite_keeps_links_permissions_and_later_edits() {
    let folder = Folder::with(&[("real", "port 1\n")]);
    let real = folder.path("real");
    symlink(&real, folder.path("main")).unwrap();
    let sample = folder.load(&[("port", "2")]).unwrap();
    fs::write(&real, "from-the-future 1\nport 1\n").unwrap();

    fs::set_permissions(&real, Permissions::from_mode(0o440)).unwrap();
    assert!(format!("{:#}", rewrite(&sample).unwrap_err()).ends_with("it is read-only"));
    assert_eq!(fs::read_to_string(&real).unwrap(), "from-the-future 1\nport 1\n");

    fs::set_permissions(&real, Permissions::from_mode(0o640)).unwrap();
    rewrite(&sample).unwrap();
    assert_eq!(fs::read_to_string(&real).unwrap(), "from-the-future 1\nport 2\n");
    assert_eq!(fs::metadata(&real).unwrap().permissions().mode() & 0o777, 0o640);
    assert_eq!(fs::read_dir(&folder.0).unwrap().count(), 3, "no draft is left");
}

#[test]
fn a_file_that_has_gone_is_written_anew() {
    let folder = Folder::with(&[("main", "port 1")]);
    let sample = folder.load(&[]).unwrap();
    fs::remove_file(folder.path("main")).unwrap();
    rewrite(&sample).unwrap();
    assert_eq!(folder.load(&[]).unwrap().port, 1);
}

#[test]
fn a_mutated_file_is_read_or_refused() {
    let samples = [
        "\u{feff}# a comment\r\nport 7000\r\nsave 60 1\nsave \"\"\nauth \"a\\x41 b\"\nhz 10\n",
        "slaveof ::1 80\nsentinels a:1 'b:2'\nhistory-size 2gb\ntimeout 5\nuser default\n",
        "port = 7000 # a comment\nguarded = true\nsave = [60, 1]\n\"auth\" = 'a b'\n",
    ];
    let folder = Folder::with(&[]);
    skerry_fuzz::fuzz(&samples, |text| {
        fs::write(folder.path("main"), text).unwrap();
        folder.load(&[]).is_ok()
    });
}
