//! A JSON Schema of the job file, made from the list of keys.

use serde_json::{Map, Value, json};

use super::{JobSpec, Key, KeyKind};

impl JobSpec {
    /// A JSON Schema of the job file, for editors. It knows the keys and the shape of their values.
    /// Reading a file checks more, such as whether a unit exists.
    pub fn schema() -> Value {
        let (mut properties, mut spellings) = (Map::new(), Map::new());
        for key in Self::KEYS {
            let mut schema = key.schema();
            schema["description"] = key.help.into();
            properties.insert(key.name.into(), schema);
            let reference = json!({"$ref": format!("#/properties/{}", key.name)});
            spellings.insert(any_spelling(key.name), reference);
        }
        json!({
            "$schema": "http://json-schema.org/draft-07/schema#",
            "title": "overbrainer job file",
            "type": "object",
            "properties": properties,
            "patternProperties": spellings,
            "additionalProperties": false,
        })
    }
}

impl Key {
    fn schema(&self) -> Value {
        let scalar = || json!({"type": ["string", "number", "boolean"]});
        match self.kind {
            KeyKind::One(placeholder) => self.form(placeholder),
            KeyKind::Many("NAME=VALUE") => variables(scalar()),
            KeyKind::Many("NAME=A,B") => variables(json!({"anyOf": one_or_list(scalar())})),
            KeyKind::Many(placeholder) => json!({"anyOf": one_or_list(self.form(placeholder))}),
            KeyKind::Switch => json!({"anyOf": [
                {"type": "boolean"},
                {"enum": [0, 1]},
                {"type": "string", "pattern": any_spelling("true|false|yes|no|on|off|1|0")},
            ]}),
            KeyKind::Tables => {
                json!({"type": "object", "additionalProperties": {"type": "object"}})
            }
        }
    }

    /// The shape of one value, by what the help calls it. Each can also be written as a string.
    fn form(&self, placeholder: &str) -> Value {
        const NUMBER: &str = "[0-9]";
        match placeholder {
            "N" => {
                let takes_zero = self.set(&mut JobSpec::default(), &0.into()).is_ok();
                json!({"type": ["integer", "string"], "minimum": u8::from(!takes_zero), "pattern": NUMBER})
            }
            "PORT" => {
                json!({"type": ["integer", "string"], "minimum": 1, "maximum": u16::MAX, "pattern": NUMBER})
            }
            "USD" | "HOURS" | "VERSION" => {
                json!({"type": ["number", "string"], "exclusiveMinimum": 0, "pattern": NUMBER})
            }
            "SIZE" | "TIME" => json!({"type": "string", "pattern": "[0-9].*[A-Za-z]"}),
            "SCRIPT" => json!({"type": "string"}),
            // The list is what an editor offers.
            choices if choices.contains('|') => json!({"anyOf": [
                {"enum": Vec::from_iter(choices.split('|'))},
                {"type": "string", "pattern": any_spelling(choices)},
            ]}),
            _ => json!({"type": ["string", "number"], "minLength": 1}),
        }
    }
}

fn one_or_list(item: Value) -> [Value; 2] {
    [item.clone(), json!({"type": "array", "items": item})]
}

/// A table of variables, or their form as flags.
fn variables(value: Value) -> Value {
    const NAME: &str = "^[A-Za-z_][A-Za-z0-9_]*";
    let [one, list] = one_or_list(json!({"type": "string", "pattern": format!("{NAME}=")}));
    let names = json!({"pattern": format!("{NAME}$")});
    let table = json!({"type": "object", "propertyNames": names, "additionalProperties": value});
    json!({"anyOf": [table, one, list]})
}

/// A pattern for one of `a|b` in any letter case, and with `-` for `_`. Schemas have no flags.
fn any_spelling(words: &str) -> String {
    let class = |letter: char| match letter {
        '_' => "[-_]".into(),
        'a'..='z' => format!("[{letter}{}]", letter.to_ascii_uppercase()),
        _ => letter.to_string(),
    };
    format!("^({})$", String::from_iter(words.chars().map(class)))
}
