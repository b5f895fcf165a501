//! Random graphs that `tactus check` accepts, and random inputs to them.

use crate::graph::{Action, BINARY, Fault, Graph, Input, STAGES, Script, Stage, To, When};

/// SplitMix64, written out so that no upgrade of a crate changes what a seed means.
pub struct Random(pub u64);

impl Random {
    fn below(&mut self, limit: usize) -> usize {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let z = (self.0 ^ (self.0 >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let z = (z ^ (z >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
        ((z ^ (z >> 31)) % limit as u64) as usize
    }

    fn percent(&mut self, chance: usize) -> bool {
        self.below(100) < chance
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }
}

pub fn graph(random: &mut Random) -> Graph {
    let wasm_percent = random.pick(&[0, 0, 30, 30, 100]);
    let max_steps = random.pick(&[3, 5, 8, 12, 20]);
    let mut builder = Builder { random, stages: Vec::new(), wasm_percent };
    builder.grow(&mut Scope::default());
    Graph { stages: builder.stages, max_steps }
}

/// The run itself, or the branches of one fork. A stage leads only to stages of its own scope, since
/// the manual does not say what it is to name the join of an outer fork.
#[derive(Default)]
struct Scope {
    stages: Vec<usize>,
    join: Option<usize>,
    depth: usize,
}

struct Builder<'a> {
    random: &'a mut Random,
    stages: Vec<Stage>,
    wasm_percent: usize,
}

impl Builder<'_> {
    fn room(&self) -> usize {
        STAGES - self.stages.len()
    }

    fn reserve(&mut self) -> usize {
        self.stages.push(Stage::default());
        self.stages.len() - 1
    }

    fn grow(&mut self, scope: &mut Scope) -> usize {
        let n = self.reserve();
        self.fill(n, scope);
        n
    }

    fn fill(&mut self, n: usize, scope: &mut Scope) {
        scope.stages.push(n);
        let mut next = Vec::new();
        for _ in 0..self.random.pick(&[0, 0, 0, 1, 1, 2]) {
            next.push((Some(self.when()), self.target(scope, true)));
        }
        if n == 0 || self.random.percent(85) {
            next.push((None, self.target(scope, !next.is_empty())));
        }
        let catch = self.random.percent(40).then(|| match scope.join {
            Some(join) if self.random.percent(50) => join,
            _ if self.room() > 0 && self.random.percent(80) => self.grow(scope),
            _ => self.random.pick(&scope.stages),
        });
        self.stages[n] = Stage {
            wasm: self.random.percent(self.wasm_percent),
            each: self.random.percent(15),
            attempts: self.random.percent(40).then(|| 1 + self.random.below(3)),
            catch: catch.filter(|&catch| catch != n),
            next,
        };
    }

    fn when(&mut self) -> When {
        match self.random.below(8) {
            0..3 => When::NumberBelow(2 + self.random.below(7)),
            3 => When::SizeBelow(1 + self.random.below(3)),
            4 => When::MarkIs(self.random.below(3)),
            5 => When::Caught,
            _ => When::TrailBelow(2 + self.random.below(6)),
        }
    }

    fn target(&mut self, scope: &mut Scope, may_loop: bool) -> To {
        // A graph that ends at once tests little, and one long branch leaves no room for the rest.
        let grows = self.stages.len() < 3 || self.random.percent(65 - 15 * scope.depth);
        if grows && self.room() >= 4 && scope.depth < 3 && self.random.percent(50) {
            return self.fork(scope);
        }
        if grows && self.room() > 0 {
            return To::Stage(self.grow(scope));
        }
        match (self.random.below(10), scope.join) {
            (0..4, _) if may_loop => To::Stage(self.random.pick(&scope.stages)),
            (4..6, _) => To::Drop,
            (6..9, Some(join)) => To::Stage(join),
            _ => To::End,
        }
    }

    fn fork(&mut self, outer: &mut Scope) -> To {
        let join = self.random.percent(70).then(|| self.reserve());
        let mut all: Vec<_> = (0..self.random.pick(&[2, 2, 3])).map(|_| self.reserve()).collect();
        let mut scope = Scope { stages: Vec::new(), join, depth: outer.depth + 1 };
        all.iter().for_each(|&first| self.fill(first, &mut scope));
        join.inspect(|&join| self.fill(join, outer));
        // So that the order of `all` is not always the file's.
        let turn = self.random.below(all.len());
        all.rotate_left(turn);
        To::Fork { all, join }
    }
}

pub fn input(random: &mut Random, graph: &Graph) -> Input {
    let bodies: [&[u8]; 5] = [b"{\"n\":4}", b"[1, \"two\",null,[3],1]", b"text", BINARY, b""];
    let body = if graph.stages[0].each && random.percent(85) { 1 } else { random.below(5) };
    let fault_percent = random.pick(&[0, 15, 30]);
    let script = |n| Script {
        action: action(random, graph, n),
        sets_attributes: random.percent(80),
        fault: match random.percent(fault_percent) {
            true => random.pick(&[Fault::Error, Fault::Crash]),
            false => Fault::None,
        },
        times: random.pick(&[0, 1, 1, 2]),
        one_in: random.pick(&[1, 1, 2]),
    };
    Input { body: bodies[body].into(), scripts: (0..graph.stages.len()).map(script).collect() }
}

/// Mostly one whose output suits what comes next, or few runs would get far.
fn action(random: &mut Random, graph: &Graph, n: usize) -> Action {
    use Action::*;
    let each = |&n: &usize| graph.stages[n].each;
    let feeds_each = |(_, to): &(_, To)| match to {
        To::Stage(n) => each(n),
        To::Fork { all, .. } => all.iter().any(each),
        To::End | To::Drop => false,
    };
    let joins_here = |(_, to): &(_, To)| matches!(to, To::Fork { join, .. } if *join == Some(n));
    let rules = &graph.stages[n].next;
    if graph.stages.iter().flat_map(|stage| &stage.next).any(joins_here) && random.percent(35) {
        Parts
    } else if rules.iter().any(feeds_each) && random.percent(80) {
        Array
    } else if matches!(rules[..], [(Some(When::NumberBelow(_)), _), ..]) && random.percent(80) {
        Object
    } else {
        random.pick(&[
            Forward, Forward, Edit, Edit, Parts, Object, Large, Array, Text, Binary, Nothing,
        ])
    }
}
