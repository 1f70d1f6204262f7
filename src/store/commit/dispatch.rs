//! The workers linked to this replica, the callers that ask it for work, and the work that waits for them.
//!
//! Nothing here has to be true. The waiting lists are hints that the engine checks, and a poll refills them.

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use tokio::{
    sync::{mpsc, oneshot},
    time::Instant,
};

use super::Request;
use crate::{
    engine::{Brief, Changes, Command, Holder, Queue, Run, Sandbox},
    store::{
        Error,
        wake::{Hint, Wake},
    },
    types::{BankId, JobId, MemberId, Name, NodeId, RunId, Tenant, Timestamp, WorkId, WorkerId},
};

/// How much of one queue is kept in memory.
const WAITING_PER_LANE: usize = 4096;
/// How long a queue is still followed after someone has asked for its work.
const ASKED_LATELY: Duration = Duration::from_secs(10);

/// Bounded by the worker's slots, and by the results that it sends.
pub type Notices = mpsc::UnboundedSender<Notice>;

/// What the commit loop has to tell a worker.
#[derive(Debug)]
pub enum Notice {
    Assign(Box<Brief>),
    Ack {
        work: WorkId,
        accepted: bool,
    },
    Cancel(WorkId),
    JobClosed(JobId),
    /// The link must end, so that the worker dials again and resends.
    Failed(Error),
}

/// What a worker can take.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Capacity {
    /// Shared by all of `queues`.
    pub slots: u32,
    /// For [`Queue::Remote`].
    pub remote_slots: u32,
    pub queues: Vec<Queue>,
    pub seats: Vec<Seat>,
    /// It also takes the work that is kept for this site.
    pub site: Option<Name>,
    /// It takes nothing else.
    pub only_site: bool,
    pub sandbox: Option<Sandbox>,
}

impl Capacity {
    /// The forms of a queue that the worker takes from.
    pub fn forms_of(&self, queue: Queue) -> impl Iterator<Item = Queue> + use<> {
        let at_site = self.site.clone().map(|site| Queue::At(site, Box::new(queue.clone())));
        at_site.into_iter().chain((!self.only_site).then_some(queue))
    }
}

/// A member that the worker runs.
#[derive(Debug, Clone, PartialEq)]
pub struct Seat {
    pub member: MemberId,
    pub bank: BankId,
    pub slots: u32,
}

pub type LaneKey = (Tenant, Queue);

#[derive(Debug, Clone)]
pub struct Waiting {
    pub since: Timestamp,
    pub run: RunId,
    pub node: NodeId,
    /// Its worker may still have the job's checkout.
    pub last_member: Option<MemberId>,
}

/// The oldest work of one queue, as a poll found it.
pub struct Backlog {
    pub lane: LaneKey,
    pub waiting: Vec<Waiting>,
    pub more: bool,
}

/// A caller that wants one piece of work. If there is none, it is dropped.
pub struct Asker {
    pub holder: Holder,
    /// As in [`Command::Lease`].
    pub within: Option<Duration>,
    /// Otherwise it stays for one commit only.
    pub waits: bool,
    pub reply: oneshot::Sender<Box<Brief>>,
}

pub enum Update {
    Attach {
        tenant: Tenant,
        worker: WorkerId,
        held: Vec<(WorkId, Holder)>,
        notices: Notices,
        done: oneshot::Sender<()>,
    },
    Offer {
        worker: WorkerId,
        notices: Notices,
        capacity: Capacity,
    },
    Detach {
        worker: WorkerId,
        notices: Notices,
    },
    Found(Vec<Backlog>),
    /// What was found for a caller that is about to ask.
    Open(Backlog),
    Ask(LaneKey, Asker),
    /// This holder waits no longer.
    Hurry(LaneKey, Holder),
}

/// A slot, taken for a piece of waiting work.
pub struct Claim {
    pub lane: LaneKey,
    pub waiting: Waiting,
    pub holder: Holder,
    /// `None`: the holder is linked.
    pub asker: Option<Asker>,
}

impl Claim {
    pub fn request(&self) -> Request {
        let lease = Command::Lease {
            node: self.waiting.node.clone(),
            queue: self.lane.1.clone(),
            holder: self.holder,
            within: self.asker.as_ref().and_then(|asker| asker.within),
        };
        Request::internal(self.waiting.run, lease)
    }
}

struct Link {
    tenant: Tenant,
    notices: Notices,
    capacity: Capacity,
    held: HashMap<WorkId, Holder>,
}

/// A queue that some linked worker serves, or that is asked for.
#[derive(Default)]
struct Lane {
    waiting: BTreeMap<(Timestamp, RunId, NodeId), Option<MemberId>>,
    /// The store holds work that `waiting` lacks.
    more: bool,
    /// Each with its number of slots.
    holders: Vec<(Holder, u32)>,
    /// Where the search for a free slot starts, so that holders take turns.
    next: usize,
    askers: VecDeque<Asker>,
    asked_at: Option<Instant>,
}

pub struct Dispatcher {
    wake: Arc<Wake>,
    /// These two are ordered, so that the same messages always lead to the same leases.
    links: BTreeMap<WorkerId, Link>,
    lanes: BTreeMap<LaneKey, Lane>,
    busy_slots: HashMap<Holder, u32>,
    /// The lanes with an asker that does not wait.
    hurried: Vec<LaneKey>,
    tidied_at: Instant,
}

impl Dispatcher {
    pub fn new(wake: Arc<Wake>) -> Self {
        let (links, lanes, busy_slots, hurried) = Default::default();
        Self { wake, links, lanes, busy_slots, hurried, tidied_at: Instant::now() }
    }

    pub fn update(&mut self, update: Update) {
        match update {
            Update::Attach { tenant, worker, held, notices, done } => {
                self.unlink(worker);
                held.iter().for_each(|(_, holder)| *self.busy_slots.entry(*holder).or_default() += 1);
                let held = held.into_iter().collect();
                self.links.insert(worker, Link { tenant, notices, capacity: Capacity::default(), held });
                done.send(()).ok();
            }
            Update::Offer { worker, notices, capacity } => match self.link(worker, &notices) {
                Some(link) if link.capacity != capacity => link.capacity = capacity,
                _ => return,
            },
            Update::Detach { worker, notices } if self.link(worker, &notices).is_some() => self.unlink(worker),
            Update::Detach { .. } => return,
            Update::Found(backlogs) => return backlogs.into_iter().for_each(|backlog| self.refill(backlog)),
            Update::Open(backlog) => {
                self.open(&backlog.lane);
                return self.refill(backlog);
            }
            Update::Ask(key, asker) => {
                self.hurried.extend((!asker.waits).then(|| key.clone()));
                return self.open(&key).askers.push_back(asker);
            }
            Update::Hurry(key, holder) => {
                let askers = self.open(&key).askers.iter_mut();
                askers.filter(|asker| asker.holder == holder).for_each(|asker| asker.waits = false);
                return self.hurried.push(key);
            }
        }
        self.rebuild_lanes();
    }

    fn open(&mut self, key: &LaneKey) -> &mut Lane {
        let lane = self.lanes.entry(key.clone()).or_insert_with(|| {
            self.wake.serve_also(key.clone());
            Lane { more: true, ..Lane::default() }
        });
        lane.asked_at = Some(Instant::now());
        lane
    }

    /// Tells the askers that do not wait that there is nothing for them. Work that is only held up is waited for, except
    /// in an outage.
    pub fn dismiss(&mut self, in_outage: bool) {
        self.hurried.retain(|key| match self.lanes.get_mut(key) {
            Some(lane) if in_outage || lane.waiting.is_empty() => {
                lane.askers.retain(|asker| asker.waits);
                false
            }
            lane => lane.is_some_and(|lane| lane.askers.iter().any(|asker| !asker.waits)),
        });
        if self.tidied_at.elapsed() > ASKED_LATELY {
            self.drop_unserved_lanes();
        }
    }

    fn drop_unserved_lanes(&mut self) {
        self.lanes.retain(|_, lane| {
            lane.askers.retain(|asker| !asker.reply.is_closed());
            let is_asked = !lane.askers.is_empty() || lane.asked_at.is_some_and(|at| at.elapsed() < ASKED_LATELY);
            is_asked || !lane.holders.is_empty()
        });
        self.wake.serve(self.lanes.keys().cloned().collect());
        self.tidied_at = Instant::now();
    }

    /// The worker's link, unless a newer one has replaced the one that `notices` belongs to.
    fn link(&mut self, worker: WorkerId, notices: &Notices) -> Option<&mut Link> {
        self.links.get_mut(&worker).filter(|link| link.notices.same_channel(notices))
    }

    fn unlink(&mut self, worker: WorkerId) {
        self.links.remove(&worker);
        self.busy_slots.retain(|holder, _| holder.worker != worker);
    }

    fn rebuild_lanes(&mut self) {
        self.lanes.values_mut().for_each(|lane| lane.holders.clear());
        for (&worker, Link { tenant, capacity, .. }) in &self.links {
            let shared = capacity.queues.iter().flat_map(|queue| capacity.forms_of(queue.clone()));
            let seats = capacity.seats.iter().flat_map(|seat| {
                let queues = capacity.forms_of(Queue::Bank(seat.bank)).chain([Queue::Member(seat.member)]);
                queues.map(|queue| (queue, Some(seat.member), seat.slots))
            });
            let holder = Holder { worker, member: None, external: false, remote: false, sandbox: capacity.sandbox };
            let shared = shared.map(|queue| (queue, holder, capacity.slots));
            let seats = seats.map(|(queue, member, slots)| (queue, Holder { member, ..holder }, slots));
            let remote = capacity.forms_of(Queue::Remote).filter(|_| capacity.remote_slots > 0);
            let remote =
                remote.map(|queue| (queue, Holder { remote: true, sandbox: None, ..holder }, capacity.remote_slots));
            for (queue, holder, slots) in shared.chain(seats).chain(remote) {
                let lane =
                    self.lanes.entry((tenant.clone(), queue)).or_insert_with(|| Lane { more: true, ..Lane::default() });
                lane.holders.push((holder, slots));
            }
        }
        self.drop_unserved_lanes();
    }

    fn refill(&mut self, backlog: Backlog) {
        if let Some(lane) = self.lanes.get_mut(&backlog.lane) {
            lane.more |= backlog.more;
        }
        backlog.waiting.into_iter().for_each(|waiting| self.wait(&backlog.lane, waiting));
    }

    /// Asks for a poll if a queue has run dry here while the store has more.
    pub fn ask_for_more(&mut self) {
        for lane in self.lanes.values_mut().filter(|lane| lane.more && lane.waiting.is_empty()) {
            lane.more = false;
            self.wake.hint_self(Hint::Progress);
        }
    }

    /// Others have taken much of what is listed, so it is read anew.
    pub fn distrust(&mut self, key: &LaneKey) {
        if let Some(lane) = self.lanes.get_mut(key) {
            (lane.waiting, lane.more) = (BTreeMap::new(), true);
        }
    }

    /// Work that nobody here can do is left to the store.
    pub fn wait(&mut self, key: &LaneKey, waiting: Waiting) {
        let Some(lane) = self.lanes.get_mut(key) else { return };
        let last_member = lane.waiting.entry((waiting.since, waiting.run, waiting.node)).or_default();
        *last_member = waiting.last_member.or(*last_member);
        if lane.waiting.len() > WAITING_PER_LANE {
            lane.waiting.pop_last();
            lane.more = true;
        }
    }

    /// Takes a slot for the oldest work that one is free for. Nothing overtakes work whose run is held up.
    pub fn claim(&mut self, is_held_up: impl Fn(RunId) -> bool) -> Option<Claim> {
        let ready = self.lanes.iter_mut().filter_map(|(key, lane)| {
            let ((since, ..), &last_member) =
                lane.waiting.first_key_value().filter(|((_, run, _), _)| !is_held_up(*run))?;
            let (since, position) = (*since, lane.free_holder(last_member, &self.busy_slots));
            while lane.askers.pop_front_if(|asker| asker.reply.is_closed()).is_some() {}
            (position.is_some() || !lane.askers.is_empty()).then_some((since, position, key, lane))
        });
        let (_, position, key, lane) = ready.min_by_key(|(since, ..)| *since)?;
        let ((since, run, node), last_member) = lane.waiting.pop_first()?;
        let (holder, asker) = match position {
            Some(position) => {
                let holder = lane.holders[position].0;
                lane.next = position + 1;
                *self.busy_slots.entry(holder).or_default() += 1;
                (holder, None)
            }
            None => lane.askers.pop_front().map(|asker| (asker.holder, Some(asker)))?,
        };
        Some(Claim { lane: key.clone(), waiting: Waiting { since, run, node, last_member }, holder, asker })
    }

    /// Ties a claimed slot to the lease that it got.
    pub fn hold(&mut self, work: WorkId, holder: Holder) {
        let earlier = self.links.get_mut(&holder.worker).and_then(|link| link.held.insert(work, holder));
        earlier.into_iter().for_each(|holder| self.free(holder));
    }

    fn free(&mut self, holder: Holder) {
        self.busy_slots.entry(holder).and_modify(|busy| *busy = busy.saturating_sub(1));
    }

    /// For a claim that got no lease: its holder may take other work.
    pub fn undo(&mut self, claim: &mut Claim) {
        match claim.asker.take() {
            Some(asker) => {
                self.hurried.extend((!asker.waits).then(|| claim.lane.clone()));
                self.open(&claim.lane).askers.push_front(asker)
            }
            None => self.free(claim.holder),
        }
    }

    /// For a claim whose commit failed, with its lease if it had got that far.
    pub fn put_back(&mut self, mut claim: Claim, work: Option<WorkId>) {
        // It may have been told to hurry while it was away.
        claim.asker.iter_mut().for_each(|asker| asker.waits = false);
        match work.filter(|_| claim.asker.is_none()) {
            Some(work) => self.forget(work, claim.holder.worker),
            None => self.undo(&mut claim),
        }
        self.wait(&claim.lane, claim.waiting);
    }

    /// Frees the slot of a lease, if it still has one.
    pub fn forget(&mut self, work: WorkId, worker: WorkerId) {
        if let Some(holder) = self.links.get_mut(&worker).and_then(|link| link.held.remove(&work)) {
            self.free(holder);
        }
    }

    /// Returns false if whoever asked has hung up. A linked worker makes up for a lost notice itself.
    pub fn assign(&self, claim: Claim, brief: Brief) -> bool {
        match claim.asker {
            Some(asker) => asker.reply.send(Box::new(brief)).is_ok(),
            None => {
                self.notify(claim.holder.worker, Notice::Assign(Box::new(brief)));
                true
            }
        }
    }

    /// Tells workers of the leases that a commit took from them, and of the jobs that it closed.
    pub fn call_off(&self, run: &Run, changes: &Changes) {
        for &(lease, worker) in &changes.ended_leases {
            let work = WorkId { run: run.id, lease };
            match self.links.get(&worker) {
                Some(link) if link.held.contains_key(&work) => self.notify(worker, Notice::Cancel(work)),
                Some(_) => {}
                None => self.wake.hint_others(Hint::Workers),
            }
        }
        for job in changes.jobs.iter().filter_map(|&job| run.job(job)).map(|(_, _, job)| job) {
            if let (Some(_), Some(worker)) = (&job.closing, job.worker) {
                self.notify(worker, Notice::JobClosed(job.id));
            }
        }
    }

    /// A notice that is lost with its link is made up for when the worker dials again.
    fn notify(&self, worker: WorkerId, notice: Notice) {
        if let Some(link) = self.links.get(&worker) {
            link.notices.send(notice).ok();
        }
    }
}

impl Lane {
    /// The position of a holder with a free slot: `wanted` if it has one, else the next in turn. A bank spills onto a
    /// worker's shared slots only when all its members are full.
    fn free_holder(&self, wanted: Option<MemberId>, busy_slots: &HashMap<Holder, u32>) -> Option<usize> {
        let wanted = wanted.and_then(|_| self.holders.iter().position(|(holder, _)| holder.member == wanted));
        let in_turn = (0..self.holders.len()).map(|step| (self.next + step) % self.holders.len());
        let is_member = |position: &usize| self.holders[*position].0.member.is_some();
        wanted
            .into_iter()
            .chain(in_turn.clone().filter(is_member))
            .chain(in_turn.filter(|position| !is_member(position)))
            .find(|&position| {
                let (holder, slots) = &self.holders[position];
                busy_slots.get(holder).copied().unwrap_or(0) < *slots
            })
    }
}
