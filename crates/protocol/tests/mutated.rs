//! No bytes from a client or a server make a parser panic, hang or hoard memory.

use skerry_fuzz::fuzz;
use skerry_protocol::glob;
use skerry_protocol::resp::{ReplyScanner, Requests, Value, content, elements, encode_request};

#[test]
fn mutated_requests_are_refused_or_read_back_the_same() {
    let samples = [
        "*3\r\n$3\r\nset\r\n$0\r\n\r\n$10\r\n0123456789\r\n*1\r\n$4\r\nping\r\n",
        "\r\n*0\r\n*-1\r\nset 'a \\' b' \"\\x41\\n\\\"\"\r\nping\n",
    ];
    fuzz(&samples, |input| {
        let Ok(requests) = Requests::of(input.to_vec()) else { return false };
        for args in requests.iter() {
            let mut again = Vec::new();
            encode_request(&mut again, &Vec::from_iter(args.from(0)));
            assert_eq!(args.resp(), again);
        }
        true
    });
}

#[test]
fn a_mutated_reply_ends_at_the_same_byte_however_it_arrives() {
    let samples = [
        "*4\r\n+OK\r\n-ERR no\r\n:-12\r\n*2\r\n$2\r\nhi\r\n$-1\r\n",
        "%2\r\n#t\r\n~2\r\n_\r\n,1.5\r\n(123\r\n>1\r\n!2\r\nno\r\n",
        "*1\r\n|1\r\n+a\r\n*-1\r\n=6\r\ntxt:hi\r\n",
    ];
    fuzz(&samples, |input| {
        let (whole, mut scanner) = (ReplyScanner::default().scan(input), ReplyScanner::default());
        let arrivals = (0..input.len()).step_by(1 + input.len() / 20).chain([input.len()]);
        let mut verdicts = arrivals.map(|len| scanner.scan(&input[..len]));
        assert_eq!(verdicts.find(|it| *it != Ok(None)).unwrap_or(Ok(None)), whole);
        elements(input).for_each(|element| _ = content(element));
        let is_decoded = Value::decode(input).is_ok();
        assert!(!is_decoded || matches!(whole, Ok(Some(_))));
        is_decoded
    });
}

#[test]
fn a_mutated_glob_is_judged_and_a_star_before_it_only_widens_it() {
    const TEXT: &[u8] = b"hello, [world]*";
    fuzz(&["h?l*o, \\[[a-z]*[^x]\\]\\*", "*[\\]z-a]*l*l*[*", "h*"], |pattern| {
        let is_match = glob::matches(pattern, TEXT);
        let widened = [b"*", pattern].concat();
        assert!(!is_match || glob::matches(&widened, &[b"hello", TEXT].concat()));
        is_match
    });
}
