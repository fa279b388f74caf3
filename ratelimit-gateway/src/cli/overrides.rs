//! `override set`, `clear` and `list`.

use anyhow::{Context, Result, anyhow, bail};
use clap::{Args, Subcommand};
use ratelimit_runtime::Health;
use serde_json::Value;

use super::{cell, table};
use crate::{
    database::Location,
    overrides,
    records::{Kind, Record, Records, of_kind},
};

#[derive(Args)]
pub(super) struct Target {
    /// The limit's `service`; "admin" unless the attribute says otherwise.
    service: String,
    /// The limit's name, such as app::orders, or the end of it.
    name: String,
    /// Picks one of several limits that have this name; `override list` shows them.
    #[arg(long)]
    variant: Option<String>,
}

#[derive(Subcommand)]
pub(super) enum Overrides {
    /// Give a limit another quota, or put it in shadow. What callers have used is kept.
    #[command(after_help = "For example:\n  ratelimit-gateway override set admin app::orders --lock-num 500")]
    Set {
        #[command(flatten)]
        target: Target,
        /// The quota per period; 0 denies everything.
        #[arg(long, required_unless_present = "shadow")]
        lock_num: Option<u64>,
        /// Count and report, but never reject.
        #[arg(long)]
        shadow: bool,
        /// Allow --lock-num on a limit whose code computes it, perhaps from each caller's plan.
        #[arg(long)]
        replace_computed: bool,
    },
    /// Return a limit to what its code says.
    Clear(Target),
    /// Print the overrides, and the limits that services have announced.
    List,
}

impl Overrides {
    pub(super) async fn run(self, location: &Location) -> Result<String> {
        let (limiter, mut database) = (super::limiter()?, location.open().await?);
        let announced = limiter.announcements().await.unwrap_or_default();
        let mut said = match self {
            Self::List => return Ok(list(&database.load().await?, &announced)),
            Self::Set { target, lock_num, shadow, replace_computed } => {
                let flags =
                    [("shadow", shadow), ("replace_computed", replace_computed)].into_iter().filter(|(_, on)| *on);
                let mut record = target.record();
                record.insert("lock_num".into(), lock_num.into());
                record.extend(flags.map(|(flag, on)| (flag.to_owned(), on.into())));
                let record = overrides::address(record, &announced).map_err(|mistakes| anyhow!("{}", mistakes[0]))?;
                let id = Kind::Override.id(&record);
                database.edit(|records| anyhow::Ok(records.insert((Kind::Override, id.clone()), record))).await?;
                let unchecked = if announced.is_empty() {
                    " No service has announced a limit, so the name is not checked."
                } else {
                    ""
                };
                format!("Set the override of {id}.{unchecked}\n")
            }
            Self::Clear(target) => {
                format!("Cleared the override of {}.\n", database.edit(|records| target.remove_from(records)).await?)
            }
        };
        if limiter.health() == Health::InProcess {
            said += "RATELIMIT_REDIS_URL is not set here: services follow once a gateway on their Redis runs.\n";
        } else {
            overrides::publish(&mut database, limiter)
                .await
                .context("stored, but services follow only once a gateway reaches Redis")?;
        }
        Ok(said)
    }
}

impl Target {
    fn record(&self) -> Record {
        let fields = [("service", Some(&self.service)), ("name", Some(&self.name)), ("variant", self.variant.as_ref())];
        fields.into_iter().map(|(field, value)| (field.to_owned(), Value::from(value.cloned()))).collect()
    }

    fn remove_from(&self, records: &mut Records) -> Result<String> {
        let matches = |is_named: &dyn Fn(&str) -> bool| -> Vec<String> {
            let is_it = |record: &Record| {
                let has_variant = self.variant.as_ref().is_none_or(|variant| cell(record, "variant", "") == *variant);
                cell(record, "service", "") == self.service && is_named(&cell(record, "name", "")) && has_variant
            };
            of_kind(records, Kind::Override).filter(|(_, record)| is_it(record)).map(|(id, _)| id.into()).collect()
        };
        let whole = matches(&|name| name == self.name);
        let ids = if whole.is_empty() { matches(&|name| overrides::is_end_of(&self.name, name)) } else { whole };
        match &ids[..] {
            [] => bail!("there is no such override: see `override list`"),
            [id] => Ok(records.remove(&(Kind::Override, id.clone())).map(|_| id.clone()).unwrap_or_default()),
            _ => bail!("the name is ambiguous:\n  {}", ids.join("\n  ")),
        }
    }
}

fn list(records: &Records, announced: &[ratelimit_runtime::control::Announced]) -> String {
    let mut stored = vec![["OVERRIDE OF", "NAME", "VARIANT", "LOCK_NUM", "SHADOW"].map(String::from)];
    let fields =
        [("service", ""), ("name", ""), ("variant", "any"), ("lock_num", "as in the code"), ("shadow", "false")];
    stored.extend(
        of_kind(records, Kind::Override).map(|(_, record)| fields.map(|(field, default)| cell(record, field, default))),
    );

    let mut limits =
        vec![["ANNOUNCED BY", "NAME", "VARIANT", "LOCK_NUM", "PROCESSES", "PASSED", "DENIED"].map(String::from)];
    limits.extend(announced.iter().map(|found| {
        let [service, name, variant] = [found.limit.service_name(), found.limit.name(), &found.variant]
            .map(|text| text.escape_debug().to_string());
        let lock_num = found.lock_num.map_or("computed".into(), |calls| calls.to_string());
        [
            service,
            name,
            variant,
            lock_num,
            found.processes.to_string(),
            found.passed.to_string(),
            found.denied.to_string(),
        ]
    }));
    format!("{}\n{}", table(&stored), table(&limits))
}
