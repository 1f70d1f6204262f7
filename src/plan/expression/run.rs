//! Runs an expression: JSON goes in, and JSON comes out.

use std::{
    collections::{BTreeMap, HashMap},
    sync::{
        Arc, LazyLock,
        atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use base64::{Engine, prelude::BASE64_STANDARD};
use cel::{
    Context, Env, ExecutionError, RuntimeOptions,
    common::{
        types::{CelBool, CelDouble, CelInt, CelList, CelMap, CelMapKey, CelNull, CelString, CelUInt},
        value::Val,
    },
};
use serde_json::{Number, Value};

use super::{
    Expression,
    cost::{self, Meter},
};
use crate::{
    plan::flaw::quoted,
    types::{limits::MIB, text},
};

pub(super) static ENVIRONMENT: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut environment = Env::stdlib();
    environment.set_options(RuntimeOptions::default().with_max_iterations(cost::ITERATIONS));
    Arc::new(environment)
});

/// What an expression can name.
pub struct Bindings<'a> {
    pub nodes: Vec<(&'a str, NodeView)>,
    /// The other variables.
    pub values: BTreeMap<&'static str, Value>,
}

/// `nodes.ID`: the output's own fields, and these, which win.
pub struct NodeView {
    pub status: Value,
    pub output: Value,
    pub findings_count: Value,
}

type Entries<'v> = HashMap<CelMapKey<'v>, Box<dyn Val + 'v>>;

impl Expression {
    pub fn run(mut self, bindings: &Bindings<'_>) -> Result<Value, String> {
        cost::instrument(&mut self.0.expr);
        let budget = Budget::new();
        let must_stop = || budget.is_over();
        let mut context = budget.checked(bindings.context(&budget.meter))?;
        context.set_interrupt(&must_stop);
        json(&budget.checked(context.resolve(&self.0))?)
    }

    /// Runs it with each of `items` as `item`, on one budget, and gives `each` the item and its result.
    pub fn run_each(
        mut self,
        bindings: &Bindings<'_>,
        items: &[Value],
        mut each: impl FnMut(&Value, Value) -> Result<(), String>,
    ) -> Result<(), String> {
        cost::instrument(&mut self.0.expr);
        let budget = Budget::new();
        let must_stop = || budget.is_over();
        let mut context = budget.checked(bindings.context(&budget.meter))?;
        context.set_interrupt(&must_stop);
        let bound = budget.meter.spent();
        for (position, item) in items.iter().enumerate() {
            budget.meter.start_item(bound);
            budget.items.store(position, Relaxed);
            let result = value(item, &budget.meter).and_then(|item| {
                let mut inner = context.new_inner_scope();
                inner.add_variable_as_val("item", item);
                if budget.is_over() { Err(ExecutionError::Interrupted) } else { inner.resolve(&self.0) }
            });
            let kept = budget.checked(result).and_then(|result| each(item, json(&result)?));
            kept.map_err(|cause| format!("on item {position}, {}: {cause}", quoted(&item.to_string())))?;
        }
        Ok(())
    }
}

struct Budget {
    meter: Meter,
    /// Those of a list that are done. Each has added to the time.
    items: AtomicUsize,
    started: Instant,
    worked_before: Duration,
    /// In microseconds, how long the thread is known to have waited.
    waited: AtomicU64,
}

impl Budget {
    fn new() -> Self {
        Self {
            meter: Meter::default(),
            items: AtomicUsize::new(0),
            started: Instant::now(),
            worked_before: worked(),
            waited: AtomicU64::new(0),
        }
    }

    fn time(&self) -> Duration {
        cost::time_for(self.items.load(Relaxed))
    }

    fn is_over(&self) -> bool {
        // The wall clock is much the cheaper to ask.
        if self.started.elapsed() > self.time() + Duration::from_micros(self.waited.load(Relaxed)) {
            let worked = worked() - self.worked_before;
            if worked > self.time() {
                return true;
            }
            self.waited.store(self.started.elapsed().saturating_sub(worked).as_micros() as u64, Relaxed);
        }
        self.meter.is_spent()
    }

    fn checked<T>(&self, result: Result<T, ExecutionError>) -> Result<T, String> {
        let over = |what: String| format!("it is over the cost limit of {what}; move the work into a tool");
        match result {
            _ if self.meter.is_spent() => Err(over(format!("{} MiB of values copied or searched", cost::BYTES / MIB))),
            Ok(value) => Ok(value),
            Err(ExecutionError::Interrupted) => {
                Err(over(format!("{} of processor time", humantime::format_duration(self.time()))))
            }
            Err(ExecutionError::IterationBudgetExceeded { limit }) => Err(over(format!("{limit} iterations"))),
            Err(error) => Err(text::line(&error.to_string(), 300)),
        }
    }
}

/// The processor time of this thread.
fn worked() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: it only writes to `time`.
    unsafe { libc::clock_gettime(libc::CLOCK_THREAD_CPUTIME_ID, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

impl Bindings<'_> {
    fn context<'v>(&'v self, meter: &Meter) -> Result<Context<'v, 'v>, ExecutionError> {
        let mut nodes = Entries::new();
        for (id, node) in &self.nodes {
            let own = node.output.as_object().into_iter().flatten().map(|(key, value)| (key.as_str(), value));
            let ours = [("status", &node.status), ("output", &node.output), ("findings_count", &node.findings_count)];
            nodes.insert((*id).into(), map(own.chain(ours), meter)?);
        }
        let mut context = Context::with_env(ENVIRONMENT.clone());
        meter.install(&mut context);
        context.add_variable_as_val("nodes", Box::new(CelMap::from(nodes)));
        for (name, json) in &self.values {
            context.add_variable_as_val(*name, value(json, meter)?);
        }
        Ok(context)
    }
}

fn map<'v>(
    entries: impl Iterator<Item = (&'v str, &'v Value)>,
    meter: &Meter,
) -> Result<Box<dyn Val + 'v>, ExecutionError> {
    let entries = entries.map(|(key, json)| Ok((key.into(), value(json, meter)?)));
    Ok(Box::new(CelMap::from(entries.collect::<Result<Entries<'v>, ExecutionError>>()?)))
}

fn value<'v>(json: &'v Value, meter: &Meter) -> Result<Box<dyn Val + 'v>, ExecutionError> {
    meter.add(cost::VALUE_BYTES)?;
    Ok(match json {
        Value::Null => Box::new(CelNull),
        Value::Bool(flag) => Box::new(CelBool::from(*flag)),
        Value::Number(number) => match (number.as_i64(), number.as_u64()) {
            (Some(integer), _) => Box::new(CelInt::from(integer)),
            (_, Some(large)) => Box::new(CelUInt::from(large)),
            _ => Box::new(CelDouble::from(number.as_f64().unwrap_or(f64::NAN))),
        },
        Value::String(text) => Box::new(CelString::from(text.as_str())),
        Value::Array(items) => {
            Box::new(CelList::from(items.iter().map(|item| value(item, meter)).collect::<Result<Vec<_>, _>>()?))
        }
        Value::Object(entries) => map(entries.iter().map(|(key, item)| (key.as_str(), item)), meter)?,
    })
}

/// Keys are sorted, since CEL's maps have no order.
fn json(value: &cel::Value) -> Result<Value, String> {
    use cel::Value as Cel;
    Ok(match value {
        Cel::Null => Value::Null,
        Cel::Bool(flag) => (*flag).into(),
        Cel::Int(number) => (*number).into(),
        Cel::UInt(number) => (*number).into(),
        Cel::Float(number) => Number::from_f64(*number).ok_or(format!("JSON cannot hold its result, {number}"))?.into(),
        Cel::String(text) => text.as_str().into(),
        Cel::Bytes(bytes) => BASE64_STANDARD.encode(&**bytes).into(),
        Cel::List(items) => items.iter().map(json).collect::<Result<_, _>>()?,
        Cel::Map(entries) => {
            let sorted: BTreeMap<_, _> = entries.map.iter().map(|(key, item)| (key.to_string(), item)).collect();
            if sorted.len() < entries.map.len() {
                return Err("its result has two keys that are the same as text".into());
            }
            sorted.into_iter().map(|(key, item)| Ok((key, json(item)?))).collect::<Result<_, String>>()?
        }
        other => return Err(format!("JSON cannot hold its result, of type {}", other.type_of())),
    })
}
