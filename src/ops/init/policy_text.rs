//! Writes a commented policy file, in which no name can leave its string or its comment.

use std::fmt::Display;

#[derive(Default)]
pub struct PolicyText {
    pub text: String,
}

impl PolicyText {
    pub fn comment(&mut self, text: impl Display) {
        self.text += &format!("# {}\n", text.to_string().replace(char::is_control, " "));
    }

    pub fn blank(&mut self) {
        self.text.push('\n');
    }

    pub fn heading(&mut self, path: impl Display) {
        self.text += &format!("[{path}]\n");
    }

    /// The value is TOML already.
    pub fn set(&mut self, key: &str, value: impl Display) {
        self.text += &format!("{key} = {value}\n");
    }

    pub fn set_text(&mut self, key: &str, text: &str) {
        self.set(key, quoted(text));
    }

    pub fn archive(&mut self, location: &str) {
        self.comment("A folder or s3://bucket/prefix, for the archived rows and the audit log.");
        self.comment("The systemd units can write only under /var/lib/ebbtide.");
        self.set_text("archive", location);
    }

    /// `url` has no password. If one is needed, the whole URL is to come from a variable.
    pub fn database(&mut self, name: &str, url: &str, needs_password: bool) {
        self.blank();
        self.heading(format!("databases.{name}"));
        if needs_password {
            self.comment(format!("Set this variable to {url}, with the password added."));
            self.set_text("url_env", &variable(name));
        } else {
            self.set_text("url", url);
        }
    }
}

/// A TOML string on one line.
pub fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string().replace('\x7f', "\\u007f")
}

pub fn list(items: &[String]) -> String {
    format!("[{}]", items.iter().map(|item| quoted(item)).collect::<Vec<_>>().join(", "))
}

/// A name that TOML, a shell and systemd all take without quotes.
pub fn plain_name(text: &str, otherwise: &str) -> String {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    let mut name = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-");
    name.truncate(60);
    if name.is_empty() { otherwise.to_owned() } else { name.to_lowercase() }
}

pub fn variable(database: &str) -> String {
    format!("EBBTIDE_{}_URL", database.to_uppercase().replace('-', "_"))
}
