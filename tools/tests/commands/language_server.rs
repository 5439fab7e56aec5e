//! `ropt-lsp`, as an editor speaks to it.

use serde_json::json;

use crate::support::Folder;

#[test]
fn the_server_checks_ropts_own_dialects() {
    let text = "func.func @f(%x: i32) {\n  %y = \"hvx.vsubb\"() : () -> i32\n  return\n}";
    let document = json!({"uri": "file:///k.mlir", "languageId": "mlir", "version": 1, "text": text});
    let messages = [
        json!({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": {"capabilities": {}}}),
        json!({"jsonrpc": "2.0", "method": "textDocument/didOpen", "params": {"textDocument": document}}),
        json!({"jsonrpc": "2.0", "id": 1, "method": "shutdown"}),
        json!({"jsonrpc": "2.0", "method": "exit"}),
    ];
    let framed = messages.map(|message| format!("Content-Length: {}\r\n\r\n{message}", message.to_string().len()));
    let folder = Folder::with(&[("messages", &framed.concat())]);
    let replies = folder.run(env!("CARGO_BIN_EXE_ropt-lsp"), "--log=error < messages").succeeds().stdout;
    assert!(replies.contains("publishDiagnostics") && replies.contains("'hvx.vsubb' op "), "{replies}");
}
