//! `GET /account/secrets`.

use serde_json::{Value, json};

use super::Call;
use super::reply::{Problem, Reply, ok};

pub(super) fn list(call: &Call) -> Reply {
    let state = call.cloud.state();
    if state.faults.secrets_hidden {
        return Err(Problem::usual(403));
    }
    let names = state.secrets.keys().filter(|name| {
        call.account == call.cloud.key && call.parameter("name").is_none_or(|asked| asked == *name)
    });
    ok(json!({"secrets": names.map(|name| json!({"id": name, "name": name})).collect::<Value>()}))
}
