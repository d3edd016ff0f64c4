name: A wrong answer, a crash, or results from a card
description: Send us a selftest report. One from a real Gaudi is welcome even if everything passed.
labels: [selftest]
body:
  - type: markdown
    attributes:
      value: |
        Run this where you run vLLM, with the same variables and overlays:

        ```sh
        pip install peft
        hpu-patches selftest --report report.json
        ```

        If time is short, add `--quick`. If one model goes wrong, add `--model NAME_OR_FOLDER` and your
        engine options. The report hides tokens, keys and passwords, but not a model's name or path.
  - type: textarea
    id: report
    attributes:
      label: The report
      description: Drag `report.json` here.
    validations:
      required: true
  - type: dropdown
    id: device
    attributes:
      label: Where it ran
      options: [Gaudi 2, Gaudi 3, The simulator, Another device]
    validations:
      required: true
  - type: textarea
    id: seen
    attributes:
      label: What you saw
      description: If selftest did not find the fault, give the command, the request and the answer.
