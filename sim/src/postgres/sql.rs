//! What the simulator needs to know of a statement, and the names in it that it replaces.
//!
//! The server's clock, its timeouts and its random UUIDs would differ from run to run. So those
//! names are sent as their stand-ins in the schema `leveret_sim`. Nothing else is changed.

use std::ops::Range;

use super::wire::Status;

/// The settings that the simulator applies in virtual time, and that the server never sees.
pub(super) const TIMEOUTS: [&str; 3] =
    ["lock_timeout", "statement_timeout", "idle_in_transaction_session_timeout"];

const CLOCK_FUNCTIONS: [&str; 4] =
    ["now", "transaction_timestamp", "statement_timestamp", "clock_timestamp"];
const CLOCK_KEYWORDS: [(&str, &str); 3] = [
    ("current_timestamp", "timestamptz"),
    ("localtimestamp", "timestamp"),
    ("current_date", "date"),
];

/// The text of one request, which may hold several statements.
#[derive(Default)]
pub(super) struct Sql {
    original: String,
    pub(super) rewritten: String,
    pub(super) reads_clock: bool,
    pub(super) names_timeout: bool,
    /// The first word of each statement, in lower case.
    verbs: Vec<String>,
    writes: bool,
    unlocks: bool,
}

impl Sql {
    pub(super) fn new(text: &str) -> Self {
        let mut sql = Self { original: text.into(), ..Self::default() };
        sql.rewrite(text, false);
        sql
    }

    fn rewrite(&mut self, text: &str, is_body: bool) {
        let tokens = Vec::from_iter(tokens(text));
        let at = |index: usize| tokens.get(index).map_or("", |range| &text[range.clone()]);
        let is_any = |token: &str, of: &[&str]| of.iter().any(|it| token.eq_ignore_ascii_case(it));
        let mut copied = 0;
        for (index, range) in tokens.iter().enumerate() {
            let (token, before, after) = (at(index), at(index.wrapping_sub(1)), at(index + 1));
            self.rewritten += &text[copied..range.start];
            copied = range.end;
            if !is_body && matches!(before, "" | ";") && token != ";" {
                self.verbs.push(token.to_ascii_lowercase());
            }
            self.writes |= !is_body
                && is_any(token, &["insert", "update", "delete", "merge", "call"])
                && !is_any(before, &["for", "key"]);
            self.unlocks |= is_any(token, &["pg_advisory_unlock", "pg_advisory_unlock_shared"])
                || is_any(token, &["pg_advisory_unlock_all"]);

            let is_a_name = is_any(before, &[".", "as", "function"]);
            let keyword = CLOCK_KEYWORDS.iter().find(|(name, _)| is_any(token, &[name]));
            let (name, quote) = token.strip_prefix('\'').map_or((token, ""), |rest| (rest, "'"));
            let is_a_setting = match quote {
                "" => is_any(before, &["set", "local", "session", "show", "reset"]),
                _ => is_any(at(index.wrapping_sub(2)), &["set_config", "current_setting"]),
            };
            if let Some((_, kind)) = keyword.filter(|_| !is_a_name) {
                self.reads_clock = true;
                self.rewritten.extend(["leveret_sim.now()::", kind]);
            } else if after == "(" && !is_a_name && is_any(token, &CLOCK_FUNCTIONS) {
                self.reads_clock = true;
                self.rewritten.extend(["leveret_sim.", token]);
            } else if after == "(" && !is_a_name && is_any(token, &["gen_random_uuid"]) {
                self.rewritten.extend(["leveret_sim.", token]);
            } else if is_a_setting && is_any(name.trim_end_matches('\''), &TIMEOUTS) {
                self.names_timeout = true;
                self.rewritten.extend([quote, "leveret_sim.", name]);
            } else if let Some(tag) = dollar_tag(token)
                && !is_body
                && is_any(before, &["as", "do", "plpgsql"])
                && let Some(body) = token[tag.len()..].strip_suffix(tag)
            {
                self.rewritten += tag;
                self.rewrite(body, true);
                self.rewritten += tag;
            } else {
                self.rewritten += token;
            }
        }
        self.rewritten += &text[copied..];
    }

    /// Whether it has an INSERT, an UPDATE or the like.
    pub(super) fn writes(&self) -> bool {
        self.writes
    }

    /// The name in a first comment `/* leveret: NAME */`, which the store gives its own queries.
    pub(super) fn label(&self) -> Option<&str> {
        Some(self.original.trim_start().strip_prefix("/* leveret: ")?.split_once(" */")?.0)
    }

    pub(super) fn contains(&self, name: &str) -> bool {
        self.original.contains(name)
    }

    /// Whether it inserts into this table, in any schema.
    pub(super) fn inserts_into(&self, table: &str) -> bool {
        if !self.writes || !self.contains(table) {
            return false;
        }
        let words =
            Vec::from_iter(tokens(&self.original).map(|it| self.original[it].trim_matches('"')));
        let after_into = words.split(|word| word.eq_ignore_ascii_case("into")).skip(1);
        after_into
            .into_iter()
            .any(|rest| matches!(rest, [_, ".", name, ..] | [name, ..] if *name == table))
    }

    pub(super) fn selects(&self) -> bool {
        self.has_verb(&["select", "do"])
    }

    pub(super) fn creates(&self) -> bool {
        self.has_verb(&["create"])
    }

    /// Whether it does more than read, as far as its words tell.
    pub(super) fn may_change_anything(&self) -> bool {
        self.writes || self.verbs.iter().any(|verb| !["select", "with", "set"].contains(&&**verb))
    }

    fn has_verb(&self, verbs: &[&str]) -> bool {
        self.verbs.iter().any(|verb| verbs.contains(&verb.as_str()))
    }

    /// Whether it is a COMMIT, or a write that commits by itself.
    pub(super) fn commits(&self, status: Status) -> bool {
        self.has_verb(&["commit", "end"])
            || status == Status::Idle && self.writes && !self.has_verb(&["begin", "start"])
    }

    /// Whether it begins with a ROLLBACK and a BEGIN, as the store's does on a connection that it keeps.
    pub(super) fn begins_anew(&self) -> bool {
        matches!(&self.verbs[..], [first, second, ..] if first == "rollback" && second == "begin")
    }

    /// Whether a rollback, to a savepoint if it is in a transaction, takes back all that it did.
    pub(super) fn can_be_undone(&self, status: Status) -> bool {
        let mut verbs = self.verbs.iter().skip(self.begins_anew().into());
        !verbs.any(|it| ["commit", "end", "rollback", "abort", "prepare", "copy"].contains(&&**it))
            && match status {
                Status::Idle => true,
                Status::InTransaction => {
                    !self.has_verb(&["begin", "start", "savepoint", "release", "set"])
                }
                Status::Failed => false,
            }
    }

    /// Whether it may free a lock although its session stays in a transaction.
    pub(super) fn may_unlock(&self) -> bool {
        self.unlocks || self.has_verb(&["commit", "end", "rollback", "abort"])
    }

    /// The statement on one line, with each known value in place of its `$1`.
    pub(super) fn show(&self, values: &[Option<String>]) -> String {
        const MOST_BYTES: usize = 150;
        let (mut line, mut last_end) = (String::new(), None);
        for range in tokens(&self.original) {
            if last_end.replace(range.end).is_some_and(|end| end < range.start) {
                line.push(' ');
            }
            let token = &self.original[range];
            let number = token.strip_prefix('$').and_then(|it| it.parse::<usize>().ok());
            let value = number.and_then(|it| values.get(it.checked_sub(1)?)?.as_deref());
            line += value.unwrap_or(token);
            if line.len() > MOST_BYTES {
                line.truncate(line.floor_char_boundary(MOST_BYTES));
                return line + "...";
            }
        }
        line
    }
}

/// Where each word, quoted text, parameter or other character is. Comments are left out.
fn tokens(text: &str) -> impl Iterator<Item = Range<usize>> {
    let mut end = 0;
    std::iter::from_fn(move || {
        loop {
            let rest = text[end..].trim_ascii_start();
            let start = text.len() - rest.len();
            let (length, is_comment) = match rest.as_bytes() {
                [] => return None,
                [b'-', b'-', ..] => (rest.find(['\n', '\r']), true),
                [b'/', b'*', ..] => (comment_length(rest.as_bytes()), true),
                [b'\'' | b'"', ..] => (quoted_length(rest.as_bytes(), false), false),
                [b'e' | b'E', quoted @ ..] if quoted.starts_with(b"'") => {
                    (quoted_length(quoted, true).map(|length| length + 1), false)
                }
                [first, ..] => match dollar_tag(rest) {
                    Some(tag) => (rest[tag.len()..].find(tag).map(|at| at + 2 * tag.len()), false),
                    None if is_in_word(*first) => {
                        (rest.bytes().position(|b| !is_in_word(b)), false)
                    }
                    None => (Some(1), false),
                },
            };
            end = start + length.unwrap_or(rest.len());
            if !is_comment {
                return Some(start..end);
            }
        }
    })
}

fn is_in_word(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || matches!(byte, b'_' | b'$' | 0x80..)
}

/// The `$$` or `$name$` that `text` starts with.
fn dollar_tag(text: &str) -> Option<&str> {
    let name = text.strip_prefix('$').filter(|it| !it.starts_with(|c: char| c.is_ascii_digit()))?;
    let length = name.bytes().position(|byte| byte == b'$' || !is_in_word(byte))?;
    name[length..].starts_with('$').then(|| &text[..length + 2])
}

fn quoted_length(text: &[u8], has_escapes: bool) -> Option<usize> {
    let mut at = 1;
    loop {
        at += match *text.get(at)? {
            b'\\' if has_escapes => 2,
            byte if byte != text[0] => 1,
            byte if text.get(at + 1) == Some(&byte) => 2,
            _ => return Some(at + 1),
        };
    }
}

fn comment_length(text: &[u8]) -> Option<usize> {
    let (mut at, mut depth) = (2, 1);
    while depth > 0 {
        (at, depth) = match text.get(at..at + 2)? {
            b"/*" => (at + 2, depth + 1),
            b"*/" => (at + 2, depth - 1),
            _ => (at + 1, depth),
        };
    }
    Some(at)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_clock_and_the_timeouts_are_replaced() {
        for (text, expected) in [
            ("select NOW (), now", "select leveret_sim.NOW (), now"),
            ("select current_timestamp(3)", "select leveret_sim.now()::timestamptz(3)"),
            ("set local lock_timeout = 5", "set local leveret_sim.lock_timeout = 5"),
            ("set_config('lock_timeout', $1)", "set_config('leveret_sim.lock_timeout', $1)"),
            ("do $x$ perform now(); $x$", "do $x$ perform leveret_sim.now(); $x$"),
        ] {
            assert_eq!(Sql::new(text).rewritten, expected);
        }
    }

    #[test]
    fn data_comments_and_other_names_stay() {
        for text in [
            "select 'now()', 'it''s now()', e'\\' now()', $$now()$$, \"now\"(), snow(), é_now()",
            "select 1 -- now()\r\n/* /* */ now() */",
            "select pg_catalog.now(), t.current_date, 1 as current_date, 'lock_timeout'",
        ] {
            assert_eq!(Sql::new(text).rewritten, text);
        }
    }

    #[test]
    fn any_text_is_read_without_a_panic() {
        let pieces = ["'", "e'", "\\", "\"", "$", "$a$", "$1", "/*", "*/", "--", "é", " as ", "\n"];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..5000 {
            let text = String::from_iter((0..8).map(|_| pieces[random.usize(..pieces.len())]));
            let sql = Sql::new(&text);
            assert_eq!(sql.rewritten, text);
            assert!(sql.show(&[]).len() <= text.len());
        }
    }

    #[test]
    fn a_write_outside_a_transaction_commits() {
        let commits = |text, status| Sql::new(text).commits(status);
        assert!(commits("COMMIT", Status::InTransaction));
        assert!(commits("with gone as (delete from t) select 1", Status::Idle));
        assert!(!commits("delete from t", Status::InTransaction));
        assert!(!commits("select * from t for update", Status::Idle));
        assert!(!commits("begin; delete from t", Status::Idle));
    }

    #[test]
    fn a_statement_is_shown_on_one_line_with_its_values() {
        let sql = Sql::new("select $1,\r\n  $2 -- two\n, '$1'");
        assert_eq!(sql.show(&[Some("7".into()), None]), "select 7, $2 , '$1'");
    }
}
