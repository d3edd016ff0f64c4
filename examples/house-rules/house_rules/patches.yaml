version: 1
patches:
  - id: limit-choices
    target: vllm.sampling_params:SamplingParams._verify_args
    action: wrap
    impl: house_rules.rules:limit_choices
    vllm: ">=0.14"
    phase: load_general_plugins
    reason: A request for many choices crowds out the other users.

  - id: ids-name-the-site
    target: vllm.utils:random_uuid
    action: replace
    impl: house_rules.rules:id_with_site
    vllm: ">=0.14"
    phase: load_general_plugins
    when: HOUSE_RULES_SITE_IDS
    reason: Support can tell from a request's id which site served it.
