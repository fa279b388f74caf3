use std::{
    io::{Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    },
    thread,
    time::Duration,
};

/// A TCP relay to a loopback port that can delay and lose replies.
pub struct Relay {
    pub port: u16,
    faults: Arc<Faults>,
}

#[derive(Default)]
struct Faults {
    cut_next_reply: AtomicBool,
    /// Connections of an earlier generation stay open and carry nothing.
    generation: AtomicU64,
    delay_micros: AtomicU64,
}

impl Relay {
    pub fn to(target: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let relay = Self { port: listener.local_addr().unwrap().port(), faults: Arc::default() };
        let faults = relay.faults.clone();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let Ok(server) = TcpStream::connect(("127.0.0.1", target)) else { continue };
                for (from, to, is_reply) in [(&client, &server, false), (&server, &client, true)] {
                    let (from, to, faults) = (from.try_clone().unwrap(), to.try_clone().unwrap(), faults.clone());
                    thread::spawn(move || carry(from, to, is_reply, &faults));
                }
            }
        });
        relay
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    /// Closes a connection instead of passing on the next reply of a script.
    pub fn cut_next_reply(&self) {
        self.faults.cut_next_reply.store(true, SeqCst);
    }

    /// Leaves today's connections half open. New ones work.
    pub fn forget_connections(&self) {
        self.faults.generation.fetch_add(1, SeqCst);
    }

    pub fn delay_replies(&self, delay: Duration) {
        self.faults.delay_micros.store(delay.as_micros() as u64, SeqCst);
    }
}

fn carry(mut from: TcpStream, mut to: TcpStream, is_reply: bool, faults: &Faults) {
    let (generation, mut buffer) = (faults.generation.load(SeqCst), vec![0; 1 << 16]);
    let _ = to.set_nodelay(true);
    while let Ok(length @ 1..) = from.read(&mut buffer) {
        if is_reply {
            if buffer[0] == b'$' && faults.cut_next_reply.swap(false, SeqCst) {
                break;
            }
            thread::sleep(Duration::from_micros(faults.delay_micros.load(SeqCst)));
        }
        if faults.generation.load(SeqCst) == generation && to.write_all(&buffer[..length]).is_err() {
            break;
        }
    }
    let _ = (from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both));
}
