use std::{
    collections::BTreeMap,
    io::{BufRead, BufReader, Read, Write},
    net::TcpStream,
    sync::Mutex,
    thread,
    time::Duration,
};

/// An HTTP/1.1 request that goes out exactly as written, which a client library would not allow.
#[derive(Clone)]
pub struct Request {
    head: String,
    body: Vec<u8>,
}

#[derive(Debug)]
pub struct Response {
    pub status: u16,
    /// Names are in lower case.
    pub headers: Vec<(String, String)>,
    pub body: String,
}

impl Request {
    pub fn new(method: &str, target: &str) -> Self {
        Self { head: format!("{method} {target} HTTP/1.1\r\n"), body: Vec::new() }
    }

    pub fn get(target: &str) -> Self {
        Self::new("GET", target)
    }

    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.head += &format!("{name}: {value}\r\n");
        self
    }

    pub fn body(self, content_type: &str, body: impl Into<Vec<u8>>) -> Self {
        let body = body.into();
        let Self { head, .. } =
            self.header("content-type", content_type).header("content-length", &body.len().to_string());
        Self { head, body }
    }

    pub fn json(self, body: &str) -> Self {
        self.body("application/json", body)
    }

    /// Sends it, and leaves the reading to the caller.
    pub fn open(&self, port: u16) -> BufReader<TcpStream> {
        let mut stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
        let has_host = self.head.to_lowercase().contains("\nhost:");
        let host = if has_host { String::new() } else { format!("host: 127.0.0.1:{port}\r\n") };
        // A server may answer, and close, before it has read everything.
        let _ = stream.write_all(&[self.head.as_bytes(), host.as_bytes(), b"\r\n", &self.body].concat());
        BufReader::new(stream)
    }

    pub fn send(&self, port: u16) -> Response {
        let mut stream = self.open(port);
        let mut response = Response::read_head(&mut stream);
        if !self.head.starts_with("HEAD ") && ![101, 204, 304].contains(&response.status) {
            response.read_body(&mut stream);
        }
        response
    }

    /// The statuses of `times` requests in a row.
    pub fn statuses(&self, port: u16, times: usize) -> Vec<u16> {
        (0..times).map(|_| self.send(port).status).collect()
    }
}

impl Response {
    pub fn read_head(stream: &mut impl BufRead) -> Self {
        let status = line(stream).split(' ').nth(1).expect("no response").parse().unwrap();
        let lines = std::iter::repeat_with(|| line(stream)).take_while(|line| !line.is_empty());
        let headers = lines
            .map(|line| line.split_once(':').map(|(name, value)| (name.to_lowercase(), value.trim().into())).unwrap());
        Self { status, headers: headers.collect(), body: String::new() }
    }

    pub fn read_body(&mut self, stream: &mut impl BufRead) {
        let mut body = Vec::new();
        if self.header("transfer-encoding").is_some() {
            while let Ok(length @ 1..) = u64::from_str_radix(&line(stream), 16) {
                stream.take(length).read_to_end(&mut body).unwrap();
                line(stream);
            }
        } else {
            let length = self.header("content-length").map_or(u64::MAX, |length| length.parse().unwrap());
            stream.take(length).read_to_end(&mut body).unwrap();
        }
        self.body = String::from_utf8_lossy(&body).into();
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(found, _)| found == name).map(|(_, value)| value.as_str())
    }

    /// The limit, remaining and reset headers, joined by spaces.
    pub fn usage(&self) -> String {
        ["limit", "remaining", "reset"].map(|name| self.header(&format!("x-ratelimit-{name}")).unwrap_or("-")).join(" ")
    }
}

fn line(stream: &mut impl BufRead) -> String {
    let mut line = Vec::new();
    stream.read_until(b'\n', &mut line).unwrap();
    String::from_utf8_lossy(&line).trim_end().into()
}

/// Has `clients` threads, spread over `ports`, each send `request` `times` times.
pub fn count_statuses(request: &Request, ports: &[u16], clients: usize, times: usize) -> Vec<(u16, usize)> {
    let counts = Mutex::new(BTreeMap::new());
    thread::scope(|scope| {
        for port in ports.iter().cycle().take(clients) {
            scope.spawn(|| {
                for status in request.statuses(*port, times) {
                    *counts.lock().unwrap().entry(status).or_default() += 1;
                }
            });
        }
    });
    counts.into_inner().unwrap().into_iter().collect()
}
