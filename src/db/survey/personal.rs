//! Guessing which columns hold personal data, from their names, types and a few of their values.
//! No value leaves this file.

use std::net::IpAddr;

use serde::Serialize;

use crate::db::driver::Driver;
use crate::model::error::{Kind, Result};
use crate::model::schema::{Column, Engine, Table, Type};

const SAMPLED_ROWS: usize = 200;
const SAMPLED_CHARACTERS: usize = 500;

/// Words of a column's name, or two that follow each other, written as one.
const NAMES: &[(&str, &[&str])] = &[
    ("an email address", &["email", "mail", "emails"]),
    ("an IP address", &["ip", "ipv4", "ipv6", "ipaddr", "ipaddress", "remoteaddr"]),
    ("a device", &["useragent", "macaddress", "deviceid", "imei", "idfa"]),
    ("a phone number", &["phone", "telephone", "tel", "mobile", "msisdn", "fax"]),
    (
        "a name",
        &[
            "firstname",
            "lastname",
            "surname",
            "fullname",
            "givenname",
            "familyname",
            "middlename",
            "maidenname",
            "displayname",
            "nickname",
            "username",
            "customername",
            "contactname",
            "cardholder",
        ],
    ),
    (
        "a postal address",
        &["address", "street", "postcode", "zip", "zipcode", "postalcode", "city"],
    ),
    ("a date of birth", &["birth", "birthday", "birthdate", "dob", "born"]),
    (
        "an official number",
        &["ssn", "passport", "nationalid", "taxid", "socialsecurity", "licensenumber"],
    ),
    (
        "a bank account or card",
        &["iban", "cardnumber", "creditcard", "accountnumber", "bankaccount"],
    ),
    ("a location", &["latitude", "longitude", "lat", "lng", "lon", "geolocation"]),
    ("a credential", &["password", "passwd"]),
    (
        "a sensitive trait",
        &["gender", "religion", "ethnicity", "nationality", "diagnosis", "salary"],
    ),
    ("a person's id", &["userid", "customerid", "personid", "employeeid", "memberid", "patientid"]),
];

/// In a table of these, a plain `name` is somebody's.
const PEOPLE: &[&str] =
    &["user", "customer", "person", "people", "employee", "member", "patient", "contact", "client"];

/// A column that ends in one of these is about the thing, and does not hold it.
const ABOUT: &[&str] = &["at", "count", "type", "status", "verified", "enabled", "id"];

#[derive(Debug, Serialize)]
pub struct PersonalColumn {
    pub column: String,
    pub looks_like: &'static str,
    /// `name`, `type` or `values`.
    pub judged_by: &'static str,
}

/// Also says whether the values could be read.
pub async fn columns(
    driver: &mut dyn Driver,
    table: &Table,
) -> Result<(Vec<PersonalColumn>, bool)> {
    let unnamed = |it: &&Column| it.kind == Type::Text && by_name(table, it).is_none();
    let texts: Vec<_> = table.columns.iter().filter(unnamed).collect();
    let sample = match sample(driver, table, &texts).await {
        Err(error) if error.kind == Kind::Disconnected => return Err(error),
        // The server's words might quote a value.
        sample => sample.ok(),
    };
    let guess = |column: &Column| {
        let by_type = || match column.declared_type() {
            declared if declared.is(&["inet", "cidr", "inet4", "inet6"]) => Some("an IP address"),
            declared => declared.is(&["macaddr", "macaddr8"]).then_some("a device"),
        };
        let by_sample = || {
            let at = texts.iter().position(|it| it.name == column.name)?;
            by_values(sample.as_ref()?.iter().filter_map(|row| row.get(at)?.as_deref()).collect())
        };
        let (looks_like, judged_by) = (by_type().map(|it| (it, "type")))
            .or_else(|| by_name(table, column).map(|it| (it, "name")))
            .or_else(|| by_sample().map(|it| (it, "values")))?;
        Some(PersonalColumn { column: column.name.clone(), looks_like, judged_by })
    };
    Ok((table.columns.iter().filter_map(guess).collect(), sample.is_some()))
}

async fn sample(
    driver: &mut dyn Driver,
    table: &Table,
    columns: &[&Column],
) -> Result<Vec<Vec<Option<String>>>> {
    if columns.is_empty() {
        return Ok(Vec::new());
    }
    let dialect = driver.dialect();
    let start = |column: &&Column| {
        let name = dialect.name(&column.name);
        let text = match table.engine {
            Engine::Mysql | Engine::Mariadb => format!("CONVERT({name} USING utf8mb4)"),
            Engine::Postgres | Engine::Sqlite => format!("CAST({name} AS text)"),
        };
        format!("substr({text}, 1, {SAMPLED_CHARACTERS})")
    };
    let (list, from) =
        (Vec::from_iter(columns.iter().map(start)).join(", "), dialect.table(&table.name));
    driver.query(&format!("SELECT {list} FROM {from} LIMIT {SAMPLED_ROWS}")).await
}

/// `lastLoginIP` and `last_login_ip` have the same words.
fn words(name: &str) -> Vec<String> {
    let (mut spaced, mut after_lower) = (String::new(), false);
    for letter in name.chars() {
        spaced.extend((after_lower && letter.is_uppercase()).then_some(' '));
        spaced.push(if letter.is_alphanumeric() { letter } else { ' ' });
        after_lower = letter.is_lowercase();
    }
    spaced.split_whitespace().map(str::to_lowercase).collect()
}

fn by_name(table: &Table, column: &Column) -> Option<&'static str> {
    let own = words(&column.name);
    let is_about = own.len() > 1 && own.last().is_some_and(|last| ABOUT.contains(&last.as_str()));
    let is_flag =
        column.kind == Type::Bool || own.first().is_some_and(|it| it == "is" || it == "has");
    // Of `email_id` and `user_id`, only the pair that includes the last word can count.
    let terms: Vec<String> = match is_about {
        true => vec![own[own.len() - 2..].concat()],
        false => {
            let plain =
                own.iter().map(|it| it.trim_end_matches(|c: char| c.is_ascii_digit()).to_owned());
            own.windows(2).map(<[String]>::concat).chain(own.clone()).chain(plain).collect()
        }
    };
    let is_of_people =
        words(&table.name.name).last().is_some_and(|it| PEOPLE.contains(&it.trim_end_matches('s')));
    let named =
        NAMES.iter().find(|(_, names)| terms.iter().any(|term| names.contains(&term.as_str())));
    let named =
        named.map(|(what, _)| *what).or((own == ["name"] && is_of_people).then_some("a name"));
    named.filter(|_| !is_flag)
}

fn by_values(mut values: Vec<&str>) -> Option<&'static str> {
    values.retain(|value| !value.trim().is_empty());
    let most = |test: fn(&str) -> bool| {
        2 * values.iter().filter(|it| test(it.trim())).count() > values.len()
    };
    if values.iter().any(|value| has_email(value)) {
        Some("an email address")
    } else if most(|value| value.parse::<IpAddr>().is_ok()) {
        Some("an IP address")
    } else if most(is_phone) {
        Some("a phone number")
    } else {
        (most(is_iban) || most(is_card)).then_some("a bank account or card")
    }
}

fn has_email(text: &str) -> bool {
    let mut words = text.split(|c: char| !c.is_alphanumeric() && !"@.-_+".contains(c));
    words.any(|word| {
        word.trim_end_matches('.').split_once('@').is_some_and(|(user, domain)| {
            let top = domain.rsplit_once('.').map_or("", |(_, top)| top);
            !user.is_empty() && top.len() >= 2 && top.chars().all(char::is_alphabetic)
        })
    })
}

fn is_phone(text: &str) -> bool {
    text.strip_prefix('+').is_some_and(|rest| {
        rest.chars().all(|c| c.is_ascii_digit() || " -()/".contains(c))
            && (8..=15).contains(&rest.chars().filter(char::is_ascii_digit).count())
    })
}

fn is_iban(text: &str) -> bool {
    let letters: Vec<char> = text.chars().filter(|c| *c != ' ').collect();
    let step = |rest: u32, letter: &char| {
        letter.to_digit(36).map(|digit| (rest * if digit > 9 { 100 } else { 10 } + digit) % 97)
    };
    (15..=34).contains(&letters.len())
        && letters[..2].iter().all(char::is_ascii_uppercase)
        && letters[4..].iter().chain(&letters[..4]).try_fold(0, step) == Some(1)
}

/// By Luhn's check digit.
fn is_card(text: &str) -> bool {
    let digits: Option<Vec<u32>> =
        text.chars().filter(|c| !" -".contains(*c)).map(|c| c.to_digit(10)).collect();
    let weigh =
        |(at, digit): (usize, &u32)| if at % 2 == 1 { digit * 2 % 10 + digit / 5 } else { *digit };
    digits.is_some_and(|digits| {
        (13..=19).contains(&digits.len())
            && digits.iter().rev().enumerate().map(weigh).sum::<u32>() % 10 == 0
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::schema::TableName;

    #[test]
    fn names_are_read_by_their_words() {
        let guess = |table: &str, column: &str| {
            let (name, label) =
                (TableName { schema: "s".into(), name: table.into() }, table.into());
            let table = Table {
                engine: Engine::Sqlite,
                name,
                label,
                columns: vec![],
                key: vec![],
                key_index: None,
            };
            by_name(&table, &Column::new(column, "text", Type::Text))
        };
        for column in ["lastLoginIP", "ip_address", "E-Mail", "address2", "user_id", "First Name"] {
            assert!(guess("things", column).is_some(), "{column}");
        }
        for column in
            ["description", "shipping", "email_sent_at", "is_mobile", "name", "id", "city_id"]
        {
            assert_eq!(guess("things", column), None, "{column}");
        }
        assert_eq!(guess("app_users", "name"), Some("a name"));
    }

    #[test]
    fn values_need_the_right_shape() {
        let personal = [
            "write to <a@b.org>.",
            "::1",
            "+49 30 1234567",
            "GB82 WEST 1234 5698 7654 32",
            "4111 1111 1111 1111",
        ];
        personal.iter().for_each(|value| assert!(by_values(vec![value]).is_some(), "{value}"));
        let others = [
            "@here",
            "pkg@1.2.3",
            "1.2.3",
            "+5",
            "GB82 WEST 1234 5698 7654 33",
            "4111111111111112",
            "",
        ];
        others.iter().for_each(|value| assert_eq!(by_values(vec![value]), None, "{value}"));
    }
}
