def test_api_messages_keep_reasoning_calls_exit_codes_and_usage(load_log):
    reply = {
        "role": "assistant",
        "reasoning_content": "Build it.",
        "function_call": {"name": "bash", "arguments": '{"command": "make"}'},
        "usage": {"prompt_tokens": 10, "completion_tokens": 2, "prompt_tokens_details": {"cached_tokens": 4}},
    }
    records = [{"role": "user", "content": "go"}, reply, {"role": "tool", "content": "no", "exit_code": 2}]
    _, thinking, call, result = load_log("chat.json", {"messages": records}).messages
    assert (thinking.text, call.target, result.exit_code) == ("Build it.", "make", 2)
    assert (call.input_tokens, call.output_tokens, call.cache_read_tokens) == (6, 2, 4)
