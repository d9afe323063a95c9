//! The command line that a report records.

/// Returns the flag behind a key of a report's `args`, such as `--no-check` for `no_check`.
pub fn flag_of(key: &str) -> String {
    format!("--{}", key.replace('_', "-"))
}

/// Says whether the command is `plan` or `dit-plan`, whose reports have the kind of another command.
pub fn is_plan(command: &[String]) -> bool {
    command.first().is_some_and(|name| name.ends_with("plan"))
}

/// Drops each of `flags` with its value, written as `--flag value` or `--flag=value`.
pub fn without_flags(command: &[String], flags: &[&str]) -> Vec<String> {
    let mut kept = Vec::new();
    let mut words = command.iter();
    while let Some(word) = words.next() {
        match word.split_once('=') {
            Some((flag, _)) if flags.contains(&flag) => {}
            _ if flags.contains(&word.as_str()) => _ = words.next(),
            _ => kept.push(word.clone()),
        }
    }
    kept
}

/// Returns the command as it is typed into a POSIX shell.
pub fn typed(command: &[String]) -> String {
    let quote = |word: &String| {
        let word = word.replace('\0', "");
        shlex::try_quote(&word).unwrap_or_default().into_owned()
    };
    format!("gr00t-bench {}", command.iter().map(quote).collect::<Vec<_>>().join(" "))
}
