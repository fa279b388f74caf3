//! Overrides of annotated limits: which limit one addresses, and storing it.

use anyhow::Result;
use ratelimit_runtime::{
    Limiter,
    control::{Announced, Override},
};
use serde_json::Value;

use crate::{
    database::Database,
    records::{Fields, Kind, Mistake, Record, of_kind},
};

/// How many limits a message lists.
const MAX_CHOICES: usize = 20;

pub(crate) fn read(record: &Record) -> Result<Override, Vec<Mistake>> {
    let mut fields = Fields::new(Kind::Override, record);
    let entry = Override {
        service: fields.required("service").into(),
        name: fields.required("name").into(),
        variant: fields.text("variant").map(Into::into),
        lock_num: fields.count("lock_num", 0),
        shadow: fields.flag("shadow", false),
        replace_computed: fields.flag("replace_computed", false),
    };
    if !fields.has("lock_num") && !entry.shadow {
        fields.mistake("lock_num", "is missing, and `shadow` is off: the override would change nothing");
    }
    fields.finish(entry)
}

pub(crate) fn is_end_of(end: &str, path: &str) -> bool {
    path.strip_suffix(end).is_some_and(|start| start.ends_with("::"))
}

/// The one announced limit that `name` means: its whole name, or the end of its path.
pub(crate) fn find<'a>(
    announced: &'a [Announced],
    service: &str,
    name: &str,
    variant: Option<&str>,
) -> Result<&'a Announced, String> {
    let in_service = announced.iter().filter(|found| {
        found.limit.service_name() == service && variant.is_none_or(|variant| variant == found.variant)
    });
    let mut matches: Vec<_> = in_service.clone().filter(|found| found.limit.name() == name).collect();
    if matches.is_empty() {
        matches.extend(in_service.filter(|found| is_end_of(name, found.limit.name())));
    }
    let list = |limits: &[&Announced]| -> String {
        let line = |found: &&Announced| {
            format!(
                "\n  {} {}  (variant {})",
                found.limit.service_name().escape_debug(),
                found.limit.name().escape_debug(),
                found.variant.escape_debug()
            )
        };
        limits.iter().take(MAX_CHOICES).map(line).collect()
    };
    match matches[..] {
        [only] => Ok(only),
        [] => Err(format!(
            "matches no limit that a service has announced, as each does at its first call. These are known:{}",
            list(&announced.iter().collect::<Vec<_>>())
        )),
        _ => {
            Err(format!("is ambiguous: give the whole name, and the variant if that is not enough:{}", list(&matches)))
        }
    }
}

/// Checks `record` and completes its name. With nothing announced, the name is taken as it is.
pub(crate) fn address(mut record: Record, announced: &[Announced]) -> Result<Record, Vec<Mistake>> {
    let entry = read(&record)?;
    if !announced.is_empty() {
        let mistake = |field: &str, message: String| vec![Mistake { field: field.into(), index: None, message }];
        let found = find(announced, &entry.service, &entry.name, entry.variant.as_deref())
            .map_err(|message| mistake("name", message))?;
        if found.lock_num.is_none() && entry.lock_num.is_some() && !entry.replace_computed {
            let message = "is computed by the code, perhaps from each caller's plan: to give every caller this one, set \
                           `replace_computed` (--replace-computed)";
            return Err(mistake("lock_num", message.into()));
        }
        record.insert("name".into(), found.limit.name().into());
        // Without a variant it goes on applying after a deploy changes the limit's period.
        if find(announced, &entry.service, found.limit.name(), None).is_ok() {
            record.insert("variant".into(), Value::Null);
        }
    }
    Ok(Kind::Override.canonical(record))
}

/// Hands the stored overrides to the services now, without waiting for a gateway to.
pub(crate) async fn publish(database: &mut Database, limiter: &Limiter) -> Result<()> {
    let records = database.load().await?;
    let overrides: Vec<_> = of_kind(&records, Kind::Override).filter_map(|(_, record)| read(record).ok()).collect();
    Ok(limiter.publish_overrides(&overrides, true).await?)
}
