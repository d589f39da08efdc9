use super::*;
use crate::resp::encode_request;

type Request = Vec<Vec<u8>>;

/// Feeds `input` in pieces of the given sizes, and collects all that it yields.
fn read(input: &[u8], mut piece: impl FnMut() -> usize) -> (Vec<Request>, Option<ProtocolError>) {
    let (mut requests, mut found, mut rest) = (Requests::default(), Vec::new(), input);
    while !rest.is_empty() {
        let arrived = rest.split_off(..piece().min(rest.len())).unwrap();
        requests.buffer().extend_from_slice(arrived);
        loop {
            let outcome = requests.parse(3);
            if requests.is_empty() {
                match outcome {
                    Ok(()) => break,
                    Err(error) => return (found, Some(error)),
                }
            }
            let args = requests.get(0);
            let request: Request = args.from(0).map(<[u8]>::to_vec).collect();
            let mut canonical = Vec::new();
            encode_request(&mut canonical, &request);
            assert_eq!(args.resp(), canonical);
            found.push(request);
            requests.consume(1);
        }
    }
    (found, None)
}

fn read_whole(input: &[u8]) -> (Vec<Request>, Option<ProtocolError>) {
    read(input, || usize::MAX)
}

#[test]
fn requests_are_the_same_however_their_bytes_are_split() {
    for seed in 0..200 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (mut input, mut sent) = (Vec::new(), Vec::<Request>::new());
        for _ in 0..rng.usize(1..20) {
            if rng.u8(..5) == 0 {
                input.extend_from_slice(b"\r\n*0\r\n*-1\r\nget 'a b'\r\n");
                sent.push(vec![b"get".to_vec(), b"a b".to_vec()]);
            }
            let arg = |rng: &mut fastrand::Rng| (0..rng.usize(..150)).map(|_| rng.u8(..)).collect();
            sent.push((0..rng.usize(1..14)).map(|_| arg(&mut rng)).collect());
            encode_request(&mut input, sent.last().unwrap());
        }
        assert_eq!(read(&input, || rng.usize(1..90)), (sent, None), "seed {seed}");
    }
}

#[test]
fn damaged_input_is_judged_the_same_however_it_is_split() {
    for seed in 0..2000 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut input = b"*2\r\n$3\r\nget\r\n$10\r\n0123456789\r\nping \"a\"\r\n".repeat(2);
        for _ in 0..rng.usize(1..4) {
            let at = rng.usize(..input.len());
            input[at] = *rng.choice(b"*$-09\r\n\"\\\xff").unwrap();
        }
        assert_eq!(read(&input, || rng.usize(1..9)), read_whole(&input), "seed {seed}");
    }
}

#[test]
fn malformed_input_is_named_after_the_requests_before_it() {
    use ProtocolError::*;

    let endless = |start: &str| [start.as_bytes(), &[b'1'; MAX_LINE]].concat();
    for (input, error) in [
        (b"*x\r\n".to_vec(), InvalidCount),
        (b"*3000000000\r\n".to_vec(), InvalidCount),
        (b"*1\r\n+a\r\n".to_vec(), ExpectedBulk(b'+')),
        (b"*1\r\n$-1\r\n".to_vec(), InvalidLength),
        (b"*1\r\n$01\r\n".to_vec(), InvalidLength),
        (b"*1\r\n$536870913\r\n".to_vec(), InvalidLength),
        (b"*1\r\n$4\r\nPINGxx".to_vec(), MissingLineEnd),
        (b"set \"a\r\n".to_vec(), UnbalancedQuotes),
        (endless("a"), EndlessInline),
        (endless("*"), EndlessCount),
        (endless("*1\r\n$"), EndlessLength),
    ] {
        let after_ping = [b"PING\r\n", &input[..]].concat();
        assert_eq!(read_whole(&after_ping), (vec![vec![b"PING".to_vec()]], Some(error)));
    }
}

#[test]
fn declared_sizes_reserve_nothing() {
    let mut requests = Requests::default();
    requests.buffer().extend_from_slice(b"*2000000000\r\n$536870912\r\nabc");
    assert_eq!(requests.parse(10), Ok(()));
    assert!(requests.buffer().capacity() <= 2 * MIN_ROOM);
    assert_eq!(requests.spans.capacity(), 0);
}

#[test]
fn a_request_past_the_limit_is_refused_before_it_arrives() {
    let mut requests = Requests::default();
    requests.set_limits(RequestLimits { argument: 100, request: 100 });
    requests.buffer().extend_from_slice(b"*1\r\n$99\r\n");
    assert_eq!(requests.parse(10), Err(ProtocolError::TooLarge));
}

#[test]
fn memory_is_given_back_after_a_large_request() {
    let mut requests = Requests::default();
    encode_request(requests.buffer(), &[vec![0; 8 << 20]]);
    requests.parse(1).unwrap();
    requests.consume(1);
    assert!(requests.buffer().capacity() <= 2 * MAX_ROOM);
}
