import json


def test_shell_result_has_its_output_and_exit_code(load_log):
    output = json.dumps({"returncode": 2, "stdout": "a", "stderr": "b"})
    content = [
        {"type": "tool_use", "name": "bash_tool", "input": {"command": "make"}},
        {"type": "tool_result", "name": "bash_tool", "content": [{"type": "text", "text": output}]},
    ]
    conversation = {"uuid": "c", "chat_messages": [{"uuid": "m", "sender": "assistant", "content": content}]}
    call, result = load_log("conversations.json", [conversation]).messages
    assert (call.action, call.text, result.output, result.exit_code) == ("run", "make", "a\nb", 2)
