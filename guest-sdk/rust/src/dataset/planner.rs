//! Makes stages of flows, and a plan of the stages.
//!
//! A join chooses its strategy by the sizes of stages that may not have run yet. It then takes them to be empty, and the
//! stages that follow from that guess are provisional. The host runs the others, and describes the job again with their
//! sizes. Each such round settles more stages, and may add some. So a stage has an id, which stays the same in every
//! round, and gets its index only at the end:
//!
//! ```text
//! | complete, in the host's order | settled in this round | provisional |
//! ```

use std::cell::LazyCell;
use std::collections::{BTreeMap, HashMap};
use std::fmt::Display;
use std::rc::Rc;

use serde::Deserialize;

use super::flow::{Channel, Flow, Origin, Wiring};
use super::step::{Step, Vertex};
use super::tasks::{self, MakeTable, MapTask, Mapper, Out};
use super::{Data, read};
use crate::codec::{Encoding, Maps};
use crate::description::{DataDescription, StageDescription};
use crate::failure::OrFail;
use crate::job::{ReduceTask, StageCode};
use crate::{Plan, host};

/// A stage's id is its step's number times this, plus how many stages the step has made before it.
const STAGES_PER_STEP: u64 = 16;

/// The contract's `sizes` map.
#[derive(Deserialize)]
struct Sizes {
    memory: u64,
    inputs: BTreeMap<String, u64>,
    stages: Vec<StageSize>,
}

/// How much a stage has written.
#[derive(Clone, Copy, Default, Deserialize)]
pub struct StageSize {
    id: u64,
    pub bytes: u64,
    pub records: u64,
}

/// A handle to a stage that has been added to the planner.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct StageRef {
    /// The stage's index in the planner's `drafts`, which may differ from its final index in the plan.
    pub position: usize,
    id: u64,
}

impl StageRef {
    /// The name of the side file that it is broadcast as.
    pub fn side_file(self) -> String {
        format!("broadcast-{}", self.id)
    }
}

/// A stage that has no index yet.
pub struct Draft {
    pub description: StageDescription,
    pub is_provisional: bool,
    wirings: Vec<Wiring>,
    map: MapTask,
    reduce: Option<ReduceTask>,
}

/// The stages so far, and what is known for choosing the next.
pub struct Planner {
    pub plan: Plan,
    /// Fetched only if a join needs them: once a task has read the sizes, an incremental run reuses that task only
    /// while they stay the same.
    sizes: LazyCell<Sizes>,
    drafts: Vec<Draft>,
    /// The stage that computes each dataset that is used more than once.
    branches: HashMap<*const Vertex, StageRef>,
    step: &'static Step,
    step_number: u64,
    stages_of_step: u64,
    /// Whether the current step has asked for a size that is not known yet.
    is_guessing: bool,
}

impl Planner {
    pub fn new(step: &'static Step) -> Self {
        Self {
            plan: Plan::new(),
            sizes: LazyCell::new(|| Maps::read(&host::sizes()).or_fail()),
            drafts: Vec::new(),
            branches: HashMap::new(),
            step,
            step_number: 0,
            stages_of_step: 0,
            is_guessing: false,
        }
    }

    /// Starts on a step whose parents are lowered. The order of these calls does not depend on any size.
    pub fn enter(&mut self, step: &'static Step) -> &mut Self {
        (self.step, self.step_number, self.stages_of_step) = (step, self.step_number + 1, 0);
        self.is_guessing = false;
        self
    }

    /// A number that no other step of the job has.
    pub fn step_number(&self) -> u64 {
        self.step_number
    }

    /// Records an error in the current step, which causes the job to be rejected.
    pub fn refuse(&mut self, fault: impl Display) {
        self.plan.record_error(format!("{}: {fault}", self.step).into());
    }

    /// Notes how an input is read.
    pub fn declare_input(&mut self, name: &str, data: DataDescription) {
        let known = self.plan.description.inputs.entry(name.into()).or_insert_with(|| data.clone());
        if known.format == data.format && known.columns.is_empty() == data.columns.is_empty() {
            known.merge(data);
        } else {
            self.refuse(format_args!("the input {name} is also read as another kind of record"));
        }
    }

    /// The bytes of memory that a task's code may use.
    pub fn memory(&self) -> u64 {
        self.sizes.memory
    }

    /// The size of a stage's output. If the stage has not run, returns zeros and marks the current step as guessing.
    pub fn size_of(&mut self, stage: StageRef) -> StageSize {
        let size = self.sizes.stages.iter().find(|size| size.id == stage.id).copied();
        self.is_guessing |= size.is_none();
        size.unwrap_or_default()
    }

    /// How many bytes a mapper reads. If that is not known yet, this marks the current step as guessing.
    pub fn bytes_read_by(&mut self, wiring: &Wiring) -> u64 {
        self.is_guessing |= wiring.is_guess;
        match &wiring.origin {
            Origin::Input(name) => self.sizes.inputs.get(name).copied().unwrap_or(0),
            Origin::Stage(stage) => self.size_of(*stage).bytes,
        }
    }

    pub fn is_guessing(&self) -> bool {
        self.is_guessing
    }

    /// The stage that computes a dataset, which `make` adds the first time.
    pub fn branch(&mut self, vertex: &Rc<Vertex>, make: impl FnOnce(&mut Self) -> StageRef) -> StageRef {
        let known = self.branches.get(&Rc::as_ptr(vertex)).copied();
        let stage = known.unwrap_or_else(|| make(self));
        self.branches.insert(Rc::as_ptr(vertex), stage);
        stage
    }

    /// Starts a stage with these mappers. Its name is the step's label, followed by `role`.
    pub fn draft<V: 'static>(
        &mut self,
        role: &str,
        mappers: Vec<Mapper<V>>,
        table: Option<MakeTable<V>>,
    ) -> Box<Draft> {
        let description = StageDescription {
            name: Some(self.step.label() + role),
            id: self.step_number * STAGES_PER_STEP + self.stages_of_step,
            combine: table.is_some(),
            ..StageDescription::default()
        };
        self.stages_of_step += 1;
        let (wirings, map) = tasks::map_task(mappers, table);
        let is_provisional = self.is_guessing || wirings.iter().any(|wiring| self.is_provisional(wiring));
        Box::new(Draft { description, is_provisional, wirings, map, reduce: None })
    }

    /// Ends a flow with a function that emits each record: in the reducers that it is in, or else in a map-only stage.
    pub fn end<T: 'static>(
        &mut self,
        flow: Flow<T>,
        role: &str,
        emit: impl FnMut(&mut Out, T) + Clone + 'static,
    ) -> StageRef {
        let draft = match flow {
            Flow::Mapping(channels) => self.draft(role, Mapper::for_all(channels, emit), None),
            Flow::Reducing(mut draft, reduce) => {
                draft.description.reduce = true;
                draft.reduce = Some(Box::new(|task| tasks::reduce_task(task, reduce, emit)));
                draft
            }
        };
        self.add(*draft)
    }

    pub fn add(&mut self, draft: Draft) -> StageRef {
        let id = draft.description.id;
        self.drafts.push(draft);
        StageRef { position: self.drafts.len() - 1, id }
    }

    pub fn description(&mut self, stage: StageRef) -> &mut StageDescription {
        &mut self.drafts[stage.position].description
    }

    /// Ends a flow with a stage that writes its records for later ones.
    pub fn materialize<T: Data>(&mut self, flow: Flow<T>) -> StageRef {
        self.end(flow, "", |out, record| out.emit_serialized(&(), &record))
    }

    /// The flow as mapper channels. A flow that is in reducers is first written out, which ends their stage.
    pub fn channels<T: Data>(&mut self, flow: Flow<T>) -> Vec<Channel<T>> {
        match flow {
            Flow::Mapping(channels) => channels,
            reducing => vec![read::stage_records(self.materialize(reducing))],
        }
    }

    /// Joins two lists of channels for one stage. A stage reads each origin only once, so if the lists share an origin,
    /// `second` is first written by a stage of its own.
    pub fn side_by_side<T: Data>(
        &mut self,
        mut first: Vec<Channel<T>>,
        second: Vec<Channel<T>>,
    ) -> Vec<Channel<T>> {
        self.is_guessing |= first.iter().any(|channel| self.is_provisional(&channel.wiring));
        if second.iter().any(|channel| first.iter().any(|other| other.wiring.origin == channel.wiring.origin))
        {
            first.push(read::stage_records(self.materialize(Flow::Mapping(second))));
        } else {
            first.extend(second);
        }
        first
    }

    /// Whether a mapper depends on a guessed size, and so may change when the job is described again.
    fn is_provisional(&self, wiring: &Wiring) -> bool {
        wiring.is_guess || dependencies(wiring).any(|stage| self.drafts[stage.position].is_provisional)
    }

    /// Gives each stage its index, and puts them all into the plan.
    pub fn finish(self) -> Plan {
        let Self { mut plan, drafts, sizes, .. } = self;
        // A job that has asked for no sizes is described only once, before any stage is complete.
        let complete = LazyCell::get(&sizes).into_iter().flat_map(|sizes| &sizes.stages);
        let complete: HashMap<u64, usize> =
            complete.enumerate().map(|(index, stage)| (stage.id, index)).collect();
        let mut drafts: Vec<_> = drafts.into_iter().enumerate().collect();
        // The sort is stable, and a stage is made after all that it reads.
        drafts.sort_by_key(|(_, draft)| {
            (complete.get(&draft.description.id).copied().unwrap_or(usize::MAX), draft.is_provisional)
        });
        let mut indexes = vec![0; drafts.len()];
        drafts.iter().zip(0..).for_each(|((position, _), index)| indexes[*position] = index);
        let indexes = Rc::<[u32]>::from(indexes);
        for (_, Draft { description, is_provisional, wirings, map, reduce }) in drafts {
            plan.description.provisional += u32::from(is_provisional);
            let (description, indexes) = (connect(description, wirings, &indexes), indexes.clone());
            plan.push(description, StageCode { map: Box::new(move |task| map(task, &indexes)), reduce });
        }
        plan
    }
}

fn dependencies(wiring: &Wiring) -> impl Iterator<Item = StageRef> {
    let origin = if let Origin::Stage(stage) = wiring.origin { Some(stage) } else { None };
    origin.into_iter().chain(wiring.broadcasts.iter().copied())
}

/// Adds to a stage's description all that its mappers read.
fn connect(mut stage: StageDescription, wirings: Vec<Wiring>, indexes: &[u32]) -> StageDescription {
    let (mut inputs, mut reads) = (Vec::new(), Vec::new());
    for Wiring { origin, filter, broadcasts, .. } in wirings {
        stage.broadcasts.extend(broadcasts.iter().map(|it| (it.side_file(), indexes[it.position])));
        match origin {
            Origin::Stage(earlier) => reads.push(indexes[earlier.position]),
            Origin::Input(name) => {
                stage.filters.extend((!filter.is_empty()).then(|| (name.clone(), filter)));
                inputs.push(name);
            }
        }
    }
    StageDescription { inputs: Some(inputs), reads: Some(reads), ..stage }
}
