//! The constraints in a kernel's attribute.

use crate::ir::Kernel;
use crate::{Constraints, Definition, Problem, Result, Target};

type Chooser = Box<dyn Fn(&Problem) -> Constraints + Send + Sync>;

/// The constraints of an attribute: the general ones, then the target's, then those that a function chooses.
pub struct Defaults {
    general: Constraints,
    targets: Vec<(Target, Constraints)>,
    chooser: Option<Chooser>,
}

impl Defaults {
    pub fn new(general: Constraints) -> Self {
        Self { general, targets: vec![], chooser: None }
    }

    pub fn on(mut self, target: Target, constraints: Constraints) -> Self {
        self.targets.push((target, constraints));
        self
    }

    pub fn choose(self, chooser: impl Fn(&Problem) -> Constraints + Send + Sync + 'static) -> Self {
        Self { chooser: Some(Box::new(chooser)), ..self }
    }

    pub fn define(self, name: &'static str, traced: Result<Kernel>) -> Definition {
        Definition::new(name, traced, move |problem| {
            let for_target = self.targets.iter().filter(|group| group.0 == problem.target()).map(|group| &group.1);
            let chosen = self.chooser.as_ref().map(|choose| choose(problem));
            for_target.chain(&chosen).fold(self.general.clone(), Constraints::overridden_by)
        })
    }
}
