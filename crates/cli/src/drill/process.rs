//! Finds the process on this machine that serves an address, by way of Linux's `/proc`.
//!
//! A server's own word for its process id is no use: in a container or on another host, the number
//! means something else. So this connects, and asks the kernel who holds the other end.

use std::fs;
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, getpid, kill_process};
use skerry_protocol::Address;
use tokio::net::TcpStream;
use tokio::time::sleep;

const ACCEPT_POLL: Duration = Duration::from_millis(2);
/// Fields of `/proc/PID/stat`, counted from the one after the name.
const PARENT: usize = 1;
const START_TIME: usize = 19;

pub(super) struct Process {
    pub(super) id: Pid,
    /// Tells it from a later process with the same id.
    start_time: String,
}

impl Process {
    /// The `skerry ROLE` at `address`. Anything else there may be forwarding to another machine.
    pub(super) async fn find(address: &Address, role: &str) -> Result<Process> {
        let me = fs::read_link("/proc/self").context("there is no /proc to find processes in")?;
        ensure!(me == Path::new(&getpid().to_string()), "/proc shows another system's processes");

        let grpc = address.grpc()?;
        let stream = TcpStream::connect((grpc.host.as_str(), grpc.port)).await?;
        let absent = || format!("no `skerry {role}` of this user serves {address} here");
        let id = loop {
            match socket_inode(stream.peer_addr()?, stream.local_addr()?).with_context(absent)? {
                // It has yet to be accepted.
                0 => sleep(ACCEPT_POLL).await,
                inode => break holder_of(inode).with_context(absent)?,
            }
        };
        let start_time = stat(id, START_TIME).with_context(absent)?;
        ensure!(subcommand(id).is_some_and(|it| it == role), absent());
        Ok(Process { id, start_time })
    }

    pub(super) fn is_run_by_up(&self) -> bool {
        let parent = stat(self.id, PARENT).and_then(|id| Pid::from_raw(id.parse().ok()?));
        parent.and_then(subcommand).is_some_and(|it| it == "up")
    }

    pub(super) fn signal(&self, signal: Signal) -> Result<()> {
        ensure!(stat(self.id, START_TIME).as_ref() == Some(&self.start_time), "it has exited");
        Ok(kill_process(self.id, signal)?)
    }
}

fn socket_inode(local: SocketAddr, remote: SocketAddr) -> Option<u64> {
    ["/proc/net/tcp", "/proc/net/tcp6"].into_iter().find_map(|table| {
        fs::read_to_string(table).ok()?.lines().find_map(|line| {
            let fields = Vec::from_iter(line.split_whitespace());
            let end = |index| socket_address(fields.get(index).copied()?);
            let is_at =
                |end: SocketAddr, at: SocketAddr| (end.ip(), end.port()) == (at.ip(), at.port());
            (is_at(end(1)?, local) && is_at(end(2)?, remote))
                .then(|| fields.get(9)?.parse().ok())?
        })
    })
}

/// Reads an address such as `0100007F:1BBC`, which is in words of this machine's byte order.
fn socket_address(text: &str) -> Option<SocketAddr> {
    let (ip, port) = text.split_once(':')?;
    let word = |at| Some(u32::from_str_radix(ip.get(at..at + 8)?, 16).ok()?.to_ne_bytes());
    let bytes = (0..ip.len()).step_by(8).map(word).collect::<Option<Vec<_>>>()?.concat();
    let ip = match <[u8; 4]>::try_from(bytes.as_slice()) {
        Ok(v4) => IpAddr::from(v4),
        Err(_) => IpAddr::from(<[u8; 16]>::try_from(bytes).ok()?).to_canonical(),
    };
    Some(SocketAddr::new(ip, u16::from_str_radix(port, 16).ok()?))
}

fn holder_of(inode: u64) -> Option<Pid> {
    let socket = PathBuf::from(format!("socket:[{inode}]"));
    fs::read_dir("/proc").ok()?.flatten().find_map(|process| {
        let id = Pid::from_raw(process.file_name().to_str()?.parse().ok()?)?;
        let mut files = fs::read_dir(process.path().join("fd")).ok()?.flatten();
        files.any(|file| fs::read_link(file.path()).is_ok_and(|it| it == socket)).then_some(id)
    })
}

fn stat(id: Pid, field: usize) -> Option<String> {
    let stat = fs::read_to_string(format!("/proc/{id}/stat")).ok()?;
    Some(stat.rsplit_once(')')?.1.split_whitespace().nth(field)?.to_owned())
}

fn subcommand(id: Pid) -> Option<String> {
    let line = fs::read(format!("/proc/{id}/cmdline")).ok()?;
    Some(String::from_utf8_lossy(line.split(|&byte| byte == 0).nth(1)?).into_owned())
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::net::TcpListener;

    use super::*;

    #[test]
    fn the_holder_of_a_connections_other_end_is_found() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let _client = std::net::TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let (server, client) = listener.accept().unwrap();
        let inode = socket_inode(server.local_addr().unwrap(), client).unwrap();
        assert_eq!(holder_of(inode), Some(getpid()));
    }

    #[tokio::test]
    async fn a_process_that_only_holds_the_port_is_not_taken_for_the_member() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let port = listener.local_addr().unwrap().port() - Address::GRPC_PORT_OFFSET;
        let _forwarder = std::thread::spawn(move || listener.accept());
        let error = Process::find(&Address::new("127.0.0.1", port), "node").await.err().unwrap();
        assert!(error.to_string().starts_with("no `skerry node`"), "{error}");
    }

    #[test]
    fn a_process_id_that_has_been_reused_is_not_signalled() {
        let earlier = Process { id: getpid(), start_time: "0".to_owned() };
        assert_eq!(earlier.signal(Signal::CONT).unwrap_err().to_string(), "it has exited");
    }
}
