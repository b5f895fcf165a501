//! A workflow's graph, for a terminal and for Mermaid.

use std::collections::HashSet;

use tactus_controller::wire::Stage;

/// One arrow out of a stage.
struct Edge<'a> {
    label: String,
    to: &'a str,
    /// For a branch, its join.
    until: Option<&'a str>,
    kind: Kind,
}

#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Plain,
    Branch,
    Join,
    Catch,
}

/// What sets a stage apart from a single call.
pub fn notes(stage: &Stage) -> impl Iterator<Item = String> {
    let attempts = (stage.attempts > 1).then(|| format!("{} attempts", stage.attempts));
    stage.each.then(|| "each".into()).into_iter().chain(attempts)
}

fn edges(stage: &Stage) -> Vec<Edge<'_>> {
    let mut edges = Vec::new();
    for rule in &stage.next {
        let label = match &rule.when {
            Some(when) => format!("if {}", when.split_whitespace().collect::<Vec<_>>().join(" ")),
            None if stage.next.len() > 1 => "else".into(),
            None => String::new(),
        };
        for to in &rule.all {
            let label =
                if label.is_empty() { "at once".into() } else { format!("{label}, at once") };
            edges.push(Edge { label, to, until: Some(&rule.to), kind: Kind::Branch });
        }
        let (label, kind) = if rule.all.is_empty() {
            (label, Kind::Plain)
        } else {
            ("then join".into(), Kind::Join)
        };
        edges.push(Edge { label, to: &rule.to, until: None, kind });
    }
    edges.extend(stage.catch.iter().map(|to| Edge {
        label: "on failure".into(),
        to,
        until: None,
        kind: Kind::Catch,
    }));
    edges
}

/// A tree from the first stage. One that has been drawn already is only named.
pub fn tree(stages: &[&Stage]) -> String {
    let mut tree = Tree { stages, drawn: HashSet::new(), text: String::new() };
    tree.draw(&stages[0].name, None, "");
    tree.text
}

struct Tree<'a> {
    stages: &'a [&'a Stage],
    drawn: HashSet<&'a str>,
    text: String,
}

impl<'a> Tree<'a> {
    fn draw(&mut self, name: &'a str, until: Option<&'a str>, indent: &str) {
        self.text += name;
        let stage = self.stages.iter().find(|stage| stage.name == name && until != Some(name));
        let Some(stage) = stage else { return self.text.push('\n') };
        if !self.drawn.insert(name) {
            return self.text.push_str(" (above)\n");
        }
        let edges = edges(stage);
        match &edges[..] {
            [only] if only.label.is_empty() && (only.to == "end" || until == Some(only.to)) => {
                self.text.push('\n');
            }
            [only] if only.label.is_empty() => {
                self.text += " ─▶ ";
                self.draw(only.to, until, indent);
            }
            _ => {
                self.text.push('\n');
                for (index, edge) in edges.iter().enumerate() {
                    let (fork, rail) =
                        if index + 1 < edges.len() { ('├', '│') } else { ('└', ' ') };
                    let label = if edge.label.is_empty() {
                        String::new()
                    } else {
                        format!("─ {} ", edge.label)
                    };
                    self.text += &format!("{indent}{fork}{label}─▶ ");
                    self.draw(edge.to, edge.until.or(until), &format!("{indent}{rail}  "));
                }
            }
        }
    }
}

/// A flowchart. Each branch is followed to where it ends, to draw its arrow into the join.
pub fn mermaid(stages: &[&Stage], is_chain: bool) -> String {
    // Stages go by number, as a name such as `end` or `a--b` would be Mermaid's own syntax.
    let mut text = String::from("flowchart TD\n");
    for stage in stages {
        let label: Vec<_> = [stage.name.clone()].into_iter().chain(notes(stage)).collect();
        text += &format!("    s{}[\"{}\"]\n", stage.index, label.join("<br>"));
    }
    let find = |name: &str| stages.iter().find(|stage| stage.name == name);
    let node = |name: &str| {
        find(name).map_or(format!("the_{name}([\"{name}\"])"), |stage| format!("s{}", stage.index))
    };
    let (mut seen, mut lines) = (HashSet::new(), HashSet::new());
    let mut ahead = vec![(stages[0], None)];
    while let Some((stage, until)) = ahead.pop() {
        if !seen.insert((stage.index, until)) {
            continue;
        }
        for edge in edges(stage) {
            let to = until.filter(|_| edge.to == "end").unwrap_or(edge.to);
            let is_last = is_chain && stage.index + 1 == stages.len();
            // In a branch, `end` and the join are the same place.
            let inside = edge.until.filter(|&join| join != "end").or(until);
            ahead.extend(
                find(edge.to).filter(|_| until != Some(edge.to)).map(|&next| (next, inside)),
            );
            let arrow = match edge.kind {
                Kind::Plain => "-->",
                Kind::Branch => "==>",
                Kind::Catch => "-.->",
                Kind::Join => continue,
            };
            let label = if edge.label.is_empty() {
                String::new()
            } else {
                format!("|\"{}\"|", escape(&edge.label))
            };
            let target = if is_last { "the_end([\"end\"])".into() } else { node(to) };
            let line = format!("    s{} {arrow}{label} {target}\n", stage.index);
            if lines.insert(line.clone()) {
                text += &line;
            }
        }
    }
    text
}

/// Mermaid reads HTML, Markdown and its own directives in a label, so all else goes by its number.
fn escape(text: &str) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || " .,'=!()[]+-/?".contains(c);
    text.chars()
        .map(|c| if is_plain(c) { c.into() } else { format!("#{};", u32::from(c)) })
        .collect()
}
