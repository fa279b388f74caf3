use crate::{Certificates, Redis, free_port, wait_until};

fn start(settings: &str, tls: Option<&Certificates>) -> Redis {
    let port = free_port();
    let tls = tls.map(|certificates| format!("port 0\ntls-replication yes\n{}", certificates.redis_settings(port)));
    Redis::on(port, &(tls.unwrap_or_default() + settings))
}

fn url(form: &str, servers: &[Redis], path: &str, tls: Option<&Certificates>) -> String {
    let hosts = servers.iter().map(|server| format!("127.0.0.1:{}", server.port)).collect::<Vec<_>>().join(",");
    match tls {
        Some(certificates) => format!("rediss+{form}://{hosts}{path}?ca_file={}", certificates.ca),
        None => format!("redis+{form}://{hosts}{path}"),
    }
}

/// Three primaries, and then as many replicas as were asked for, of the first primaries.
pub struct Cluster {
    pub nodes: Vec<Redis>,
    pub url: String,
}

impl Cluster {
    pub fn start(replicas: usize, tls: Option<&Certificates>) -> Self {
        let mut settings =
            String::from("cluster-enabled yes\ncluster-node-timeout 1500\ncluster-require-full-coverage no\n");
        settings += if tls.is_some() { "tls-cluster yes\n" } else { "" };
        let nodes: Vec<_> = (0..3 + replicas).map(|_| start(&settings, tls)).collect();
        for (index, node) in nodes.iter().enumerate() {
            if index < 3 {
                let slots: Vec<_> = (index * 16384 / 3..(index + 1) * 16384 / 3).map(|slot| slot.to_string()).collect();
                node.run::<()>(&format!("CLUSTER ADDSLOTS {}", slots.join(" ")));
            }
            node.run::<()>(&format!("CLUSTER SET-CONFIG-EPOCH {}", index + 1));
        }
        for (index, node) in nodes.iter().enumerate() {
            nodes[..index].iter().for_each(|other| node.run(&format!("CLUSTER MEET 127.0.0.1 {}", other.port)));
        }
        for (primary, replica) in nodes.iter().zip(&nodes[3..]) {
            let command = format!("CLUSTER REPLICATE {}", primary.run::<String>("CLUSTER MYID"));
            wait_until("the replica knows its primary", || replica.try_run::<()>(&command).is_ok());
            wait_until("the replica is in step", || replica.info("master_link_status") == "up");
        }
        for node in &nodes {
            wait_until("the cluster is whole", || {
                let info: String = node.run("CLUSTER INFO");
                let known_replicas = node.run::<String>("CLUSTER NODES").matches("slave").count();
                info.contains("cluster_state:ok")
                    && info.contains("cluster_slots_ok:16384")
                    && known_replicas == replicas
            });
        }
        Self { url: url("cluster", &nodes[..3], "", tls), nodes }
    }

    /// A new primary that has no slot.
    pub fn add_node(&self) -> Redis {
        let node = start("cluster-enabled yes\n", None);
        node.run::<()>(&format!("CLUSTER MEET 127.0.0.1 {}", self.nodes[0].port));
        let id: String = node.run("CLUSTER MYID");
        let knows_it = |other: &Redis| other.run::<String>("CLUSTER NODES").contains(&id);
        wait_until("it has joined", || {
            self.nodes.iter().all(knows_it) && node.run::<String>("CLUSTER INFO").contains("cluster_state:ok")
        });
        node
    }
}

/// A primary named `main`, its replica, and three sentinels.
pub struct SentinelGroup {
    pub primary: Redis,
    pub replica: Redis,
    pub sentinels: Vec<Redis>,
    pub url: String,
}

impl SentinelGroup {
    pub fn start(tls: Option<&Certificates>) -> Self {
        let primary = start("", tls);
        let replica = start(&format!("replicaof 127.0.0.1 {}\n", primary.port), tls);
        wait_until("the replica is in step", || replica.info("master_link_status") == "up");
        let settings = format!(
            "sentinel monitor main 127.0.0.1 {} 2\nsentinel down-after-milliseconds main 1000\nsentinel failover-timeout main 3000\n",
            primary.port
        );
        let sentinels: Vec<_> = (0..3).map(|_| start(&settings, tls)).collect();
        for sentinel in &sentinels {
            wait_until("the sentinels know each other", || sentinel.info("master0").contains("slaves=1,sentinels=3"));
        }
        Self { url: url("sentinel", &sentinels, "/main", tls), primary, replica, sentinels }
    }
}
