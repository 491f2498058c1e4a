model_list:
  - model_name: "*"
    litellm_params:
      model: openai/*
      api_base: os.environ/UPSTREAM
      api_key: os.environ/API_KEY
      use_chat_completions_api: true

litellm_settings:
  callbacks: mend.callback
  use_chat_completions_url_for_anthropic_messages: true
