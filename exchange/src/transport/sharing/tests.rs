//! Each promise of a link in shared memory, against an honest peer and against one that is not.

use std::fs::File;
use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::os::unix::fs::FileExt;
use std::os::unix::net::UnixStream;
use std::thread;
use std::time::Duration;

use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, memfd_create};
use rustix::process::{Uid, geteuid};
use tensorwire_blocking_driver::{self as driver, DType, Item, Reader, Tensor, Writer};

use super::meeting::{Host, call};
use super::memory::{RING_BYTES, allocate};
use super::*;

const PATIENCE: Duration = Duration::from_secs(60);

type Ends = [Arc<dyn Stream>; 2];

fn connection(timeout: Duration) -> [TcpStream; 2] {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let dialer = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
    [dialer, listener.accept().unwrap().0].map(|socket| {
        socket.set_read_timeout(Some(timeout)).unwrap();
        socket.set_write_timeout(Some(timeout)).unwrap();
        socket
    })
}

fn read_byte(mut end: &dyn Stream) -> io::Result<usize> {
    Read::read(&mut end, &mut [0])
}

fn on() -> Arc<Sharing> {
    Sharing::new(Some(true)).unwrap()
}

/// Opens a link, whose listener first runs `prepare` on its thread, and tries it both ways.
fn open_with(sharing: [&Sharing; 2], [near, far]: [TcpStream; 2], prepare: fn()) -> Ends {
    let ends = thread::scope(|scope| {
        let listener = scope.spawn(|| {
            prepare();
            sharing[1].open(far, Side::Listener, "the dialer").unwrap()
        });
        [sharing[0].open(near, Side::Dialer, "the listener").unwrap(), listener.join().unwrap()]
    });
    for [from, to] in [[0, 1], [1, 0]] {
        let mut word = [0; 4];
        ends[from].send(b"word").unwrap();
        (&*ends[to]).read_exact(&mut word).unwrap();
        assert_eq!((&word, ends[from].is_shared_memory()), (b"word", ends[to].is_shared_memory()));
    }
    ends
}

fn open(dialer: &Sharing, listener: &Sharing) -> Ends {
    open_with([dialer, listener], connection(PATIENCE), || ())
}

/// One direction of a link, as a peer that keeps to no rule holds it.
struct Lane {
    socket: UnixStream,
    memory: File,
}

impl Lane {
    fn new(invitation: Invitation, memory: OwnedFd) -> Self {
        Self { socket: call(invitation, &memory).unwrap().into(), memory: memory.into() }
    }

    fn tell(&self, count: usize) {
        (&self.socket).write_all(&(count as u32).to_le_bytes()).unwrap();
    }
}

/// An honest end, the lane that it writes to, and the one that it reads.
fn exposed(timeout: Duration) -> (Arc<dyn Stream>, Lane, Lane) {
    let host = Host::new().unwrap();
    let [from, to] = [(); 2].map(|()| Lane::new(host.invitation(), allocate().unwrap()));
    (host.receive(Seat::default(), &connection(timeout)[0]).unwrap(), from, to)
}

#[test]
fn bytes_arrive_in_order_however_they_are_cut_and_outlive_their_writer() {
    let (mut random, [near, far]) = (fastrand::Rng::with_seed(1), open(&on(), &on()));
    assert!(near.is_shared_memory());
    let mut sent = vec![0; 5 * RING_BYTES + 77];
    random.fill(&mut sent);
    let cut = |random: &mut fastrand::Rng| random.usize(1..2 * RING_BYTES) >> random.u32(..20);
    let (mut rest, mut writers_random) = (&sent[..], random.fork());
    let mut received = vec![0; sent.len() + 1];
    thread::scope(|scope| {
        scope.spawn(move || {
            while !rest.is_empty() {
                let offered = &rest[..cut(&mut writers_random).min(rest.len())];
                let (a, b) = offered.split_at(writers_random.usize(..=offered.len()));
                rest = &rest[Stream::write(&*near, &[a, b].map(io::IoSlice::new)).unwrap()..];
            }
            Stream::flush(&*near).unwrap();
        });
        let mut done = 0;
        while done < sent.len() {
            let room = &mut received[done..][..(1 + cut(&mut random)).min(sent.len() + 1 - done)];
            let (a, b) = room.split_at_mut(random.usize(..=room.len()));
            let len = Stream::read(&*far, &mut [a, b].map(io::IoSliceMut::new)).unwrap();
            assert!(len > 0, "the stream ended after {done} bytes");
            done += len;
        }
    });
    assert!(received[..sent.len()] == sent);
    assert_eq!(read_byte(&*far).unwrap(), 0);
    assert_eq!(far.send(b"x").unwrap_err().kind(), io::ErrorKind::BrokenPipe);
}

#[test]
fn a_wait_ends_at_the_time_out_at_a_cut_and_with_the_peer() {
    let fill = |mut end: &dyn Stream| end.write_all(&vec![0; RING_BYTES + 1]).unwrap_err().kind();
    let (end, _from, _to) = exposed(Duration::from_millis(20));
    assert_eq!(read_byte(&*end).unwrap_err().kind(), io::ErrorKind::WouldBlock);
    assert_eq!(fill(&*end), io::ErrorKind::WouldBlock);

    for is_cut in [true, false] {
        let (end, from, to) = exposed(PATIENCE);
        thread::scope(|scope| {
            scope.spawn(|| assert_eq!(read_byte(&*end).unwrap(), 0));
            scope.spawn(|| assert_eq!(fill(&*end), io::ErrorKind::BrokenPipe));
            thread::sleep(Duration::from_millis(50));
            if is_cut { end.cut() } else { drop((from, to)) }
        });
    }
}

#[test]
fn scribbles_fail_the_checksum_until_the_bytes_are_copied_out_and_then_change_nothing() {
    let item = Item::new(Tensor::copy_from(DType::UInt8, [100_000], &[7; 100_000]).unwrap());
    let mut writer = Writer::new(Vec::new());
    writer.write_item(&item).and_then(|()| writer.flush()).unwrap();
    for is_early in [true, false] {
        let ((end, _from, to), wire) = (exposed(PATIENCE), writer.get_ref());
        let scribble = || to.memory.write_all_at(&[8], 50_000).unwrap();
        to.memory.write_all_at(wire, 0).unwrap();
        to.tell(wire.len());
        is_early.then(scribble);
        let outcome = Reader::new(&*end).read_item().map_err(|error| error.kind());
        scribble();
        let damage = Err(driver::ErrorKind::Damaged);
        assert!(outcome == if is_early { damage } else { Ok(Some(item.clone())) });
    }
}

#[test]
fn a_wrong_count_is_an_error() {
    let count = |count: usize| (count as u32).to_le_bytes().to_vec();
    let too_many = [count(RING_BYTES), count(1)].concat();
    for told in [count(0), count(RING_BYTES + 1), vec![0xff; 8], too_many, vec![1, 0, 0]] {
        let (end, from, to) = exposed(PATIENCE);
        [&from, &to].iter().for_each(|lane| (&lane.socket).write_all(&told).unwrap());
        for outcome in [(&*end).read_exact(&mut [0]), (&*end).write_all(&vec![0; RING_BYTES + 1])] {
            assert_eq!(outcome.unwrap_err().kind(), io::ErrorKind::InvalidData, "{told:?}");
        }
    }
    // The writer may not have a byte again before the reader has returned it.
    let (end, _from, to) = exposed(PATIENCE);
    to.tell(1);
    (&*end).read_exact(&mut [0]).unwrap();
    to.tell(RING_BYTES);
    assert_eq!(read_byte(&*end).unwrap_err().kind(), io::ErrorKind::InvalidData);
}

#[test]
fn memory_cannot_shrink_and_is_refused_if_it_could() {
    let (_end, from, _to) = exposed(PATIENCE);
    assert_eq!(from.memory.set_len(0).unwrap_err().kind(), io::ErrorKind::PermissionDenied);

    let memfd = || {
        File::from(memfd_create("test", MemfdFlags::ALLOW_SEALING | MemfdFlags::CLOEXEC).unwrap())
    };
    for (memory, len, is_sealed, is_taken) in [
        (memfd(), RING_BYTES, true, true),
        (memfd(), RING_BYTES, false, false),
        (memfd(), RING_BYTES - 4096, true, false),
        (tempfile::tempfile().unwrap(), RING_BYTES, false, false),
    ] {
        memory.set_len(len as u64).unwrap();
        is_sealed.then(|| fcntl_add_seals(&memory, SealFlags::SHRINK).unwrap());
        let host = Host::new().unwrap();
        let _lanes =
            [allocate().unwrap(), memory.into()].map(|it| Lane::new(host.invitation(), it));
        assert_eq!(host.receive(Seat::default(), &connection(PATIENCE)[0]).is_ok(), is_taken);
    }
}

#[test]
fn a_caller_without_the_token_gets_nothing_and_holds_up_no_one() {
    for visitor_comes in [true, false] {
        let (host, [link, _]) = (Host::new().unwrap(), connection(PATIENCE));
        let guess = Invitation { token: host.invitation().token ^ 1, ..host.invitation() };
        let strangers = [(); 2].map(|()| Lane::new(guess, allocate().unwrap()));
        let visit = || meeting::visit(host.invitation(), Seat::default(), &link).unwrap();
        let _visitor = visitor_comes.then(visit);
        let end = host.receive(Seat::default(), &link);
        assert_eq!(end.is_ok(), visitor_comes);
        end.iter().for_each(|end| end.send(b"secret").unwrap());
        for stranger in strangers {
            stranger.socket.set_nonblocking(false).unwrap();
            assert_eq!((&stranger.socket).read(&mut [0]).unwrap(), 0);
        }
    }
}

#[test]
fn another_user_is_refused_by_either_end_and_tcp_serves() {
    if !geteuid().is_root() {
        assert!(std::env::var("CI").as_deref() != Ok("true"), "this test needs root");
        return eprintln!("skipped: this test needs root");
    }
    fn switch(user: u32) {
        rustix::thread::set_thread_res_uid(None, Uid::from_raw(user), None).unwrap();
    }
    let ends = open_with([&on(), &on()], connection(PATIENCE), || switch(4242));
    assert!(!ends[0].is_shared_memory());

    // Each end in turn is the other user's, while the socket that it meets is still root's.
    let (host, [link, _]) = (Host::new().unwrap(), connection(PATIENCE));
    let visit = |host: &Host| meeting::visit(host.invitation(), Seat::default(), &link);
    let (_visitor, unvisited) = (visit(&host).unwrap(), Host::new().unwrap());
    switch(4242);
    let refusals = [visit(&unvisited).err(), host.receive(Seat::default(), &link).err()];
    switch(0);
    for refusal in refusals {
        assert!(refusal.unwrap().to_string().contains("another user (id 0)"));
    }
}

#[test]
fn either_end_may_turn_it_off() {
    let off = Sharing::new(Some(false)).unwrap();
    for [dialer, listener] in [[&off, &on()], [&on(), &off], [&off, &off]] {
        assert!(!open(dialer, listener)[0].is_shared_memory());
    }
    for (setting, is_on) in [(None, true), (Some(""), true), (Some("1"), true), (Some("0"), false)]
    {
        assert_eq!(parse(setting.map(Into::into)), Ok(is_on));
    }
    assert_eq!(parse(Some("off".into())).unwrap_err().kind(), crate::ErrorKind::Invalid);
}

#[test]
fn links_past_the_limit_stay_on_tcp_until_one_has_ended() {
    let busy = on();
    let mut links = Vec::from_iter((0..MAX_LINKS).map(|_| open(&busy, &on())));
    assert!(links.iter().all(|ends| ends[0].is_shared_memory()));
    assert!(!open(&busy, &on())[0].is_shared_memory() && !open(&on(), &busy)[0].is_shared_memory());
    links.pop();
    assert!(open(&on(), &busy)[0].is_shared_memory());
}

#[test]
fn a_relay_is_not_bypassed() {
    let ([near, a], [b, far]) = (connection(PATIENCE), connection(PATIENCE));
    thread::scope(|scope| {
        for [mut from, mut to] in [[&a, &b], [&b, &a]] {
            scope.spawn(move || io::copy(&mut from, &mut to));
        }
        assert!(!open_with([&on(), &on()], [near, far], || ())[0].is_shared_memory());
    });
}
