struct Orders;

impl Orders {
    #[ratelimit_runtime::repeat_limit]
    async fn list(&self) {}
}

fn main() {}
