//! Which stages share a process.

use crate::plan::{Function, Next, Segment, Stage, StageId};

/// Walks the graph from the first stage, and puts each stage in the latest segment on its way there
/// that suits its needs. It also returns the first stage that nothing leads to.
///
/// Every branch but the first starts a segment, so that branches need not wait for a pool to grow
/// before they run at once.
pub(crate) fn cut(stages: &mut [Stage]) -> (Vec<Segment>, Option<StageId>) {
    let (mut segments, mut reached) = (Vec::<Segment>::new(), vec![false; stages.len()]);
    // A stage is tried again after the loss of its node only if all in its segment may be, so none
    // that may is put with stages from further on.
    let may_return = !stages.iter().any(Stage::is_guarded);
    let mut ahead: Vec<(StageId, Vec<usize>)> = vec![(0, Vec::new())];
    while let Some((id, mut way)) = ahead.pop() {
        if std::mem::replace(&mut reached[id], true) {
            continue;
        }
        let stage = &mut stages[id];
        // A library reads the process's environment; the other kinds are handed their own.
        let env = matches!(stage.function.value, Function::Dlf(_)).then(|| stage.env.clone());
        let suits = |&&index: &&usize| {
            let theirs = &segments[index];
            !stage.isolate
                && theirs.class == stage.class.value
                && theirs.quota == stage.quota
                && theirs.on == stage.on
                && (theirs.env.is_none() || env.is_none() || theirs.env == env)
        };
        stage.segment = way.iter().rfind(suits).copied().unwrap_or(segments.len());
        if stage.segment == segments.len() {
            segments.push(Segment {
                stages: Vec::new(),
                class: stage.class.value.clone(),
                on: stage.on.clone(),
                quota: stage.quota.clone(),
                env: None,
            });
        }
        let segment = &mut segments[stage.segment];
        segment.stages.push(id);
        segment.env = segment.env.take().or(env);

        way.retain(|&earlier| may_return && !stage.isolate && earlier != stage.segment);
        way.extend((!stage.isolate).then_some(stage.segment));
        let first = ahead.len();
        for rule in &stage.next {
            match &rule.to {
                Next::Stage(next) => ahead.push((*next, way.clone())),
                Next::Fork { all, join } => {
                    let way_to = |head| if head == all[0] { way.clone() } else { Vec::new() };
                    ahead.extend(all.iter().map(|&head| (head, way_to(head))));
                    ahead.extend(join.map(|join| (join, way.clone())));
                }
                Next::End | Next::Drop => {}
            }
        }
        ahead.extend(stage.catch.map(|catch| (catch, way)));
        ahead[first..].reverse();
    }
    (segments, reached.iter().position(|reached| !reached))
}

#[cfg(test)]
mod tests {
    use crate::Plan;

    fn cuts(stages: &[&str]) -> Vec<usize> {
        let mut source = "name = 'w'\nqos = 'strict'\n".to_owned();
        for (n, keys) in stages.iter().enumerate() {
            source += &format!("[[stage]]\nname = 's{n}'\n{keys}\n");
        }
        Plan::parse(&source).unwrap().stages.iter().map(|stage| stage.segment).collect()
    }

    #[test]
    fn kinds_share_a_segment() {
        assert_eq!(cuts(&["dlf = 'a'", "wasm = 'b'", "spawn = ['c']"]), [0, 0, 0]);
    }

    #[test]
    fn an_isolated_stage_is_alone() {
        let (plain, alone) = ("dlf = 'a'", "dlf = 'a'\nisolate = true");
        assert_eq!(cuts(&[plain, alone, plain, plain]), [0, 1, 2, 2]);
    }

    #[test]
    fn a_lower_class_starts_a_segment() {
        assert_eq!(cuts(&["dlf = 'a'", "dlf = 'a'\nqos = 'best-effort'"]), [0, 1]);
    }

    #[test]
    fn other_secrets_or_limits_start_a_segment() {
        let keys = [
            "secrets = ['A', 'B']",
            "secrets = ['B', 'A']",
            "",
            "network = true",
            "memory = '9MB'",
        ];
        assert_eq!(
            cuts(&keys.map(|keys| format!("dlf = 'a'\n{keys}")).each_ref().map(|keys| &**keys)),
            [0, 0, 1, 2, 3]
        );
    }

    #[test]
    fn a_chain_that_comes_back_has_the_same_workers_again() {
        let (here, there) = ("dlf = 'a'\non.node = 'a'", "dlf = 'a'\non.node = 'b'");
        assert_eq!(cuts(&[here, there, here, there]), [0, 1, 0, 1]);
        let retried = format!("{here}\nretry.attempts = 2");
        assert_eq!(cuts(&[&retried, there, here]), [0, 1, 2]);
    }

    #[test]
    fn only_libraries_need_the_same_environment() {
        let stages = ["dlf = 'a'\nenv.A = '1'", "wasm = 'b'\nenv.A = '2'", "dlf = 'a'"];
        assert_eq!(cuts(&stages), [0, 0, 1]);
    }

    #[test]
    fn each_branch_has_workers_of_its_own_wherever_its_stages_are_written() {
        let stages = [
            "dlf = 'a'\nnext = { all = ['s1', 's2'], join = 's5' }",
            "dlf = 'a'\nnext = 's3'",
            "dlf = 'a'\nnext = 's4'",
            "dlf = 'a'\nnext = 's5'",
            "dlf = 'a'\nnext = 's5'",
            "dlf = 'a'",
        ];
        assert_eq!(cuts(&stages), [0, 0, 1, 0, 1, 0]);
    }
}
