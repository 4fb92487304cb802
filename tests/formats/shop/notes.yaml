model: mock
tools: [read]
ask: [write]
skills: [skills/style]
script: [{calls: [{name: write, arguments: {file_path: out.txt, content: hi}}]}, Written.]
