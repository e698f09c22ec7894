// Command generate writes the page page and the JSON Schemas. Run it from the repository's root.
package main

import (
	"bytes"
	"errors"
	"log"
	"os"

	"consul-auditor/internal/audit/rules"
	"consul-auditor/internal/config"
	"consul-auditor/internal/report"
	"consul-auditor/internal/rulebook"
	"consul-auditor/internal/spec/native"
)

func main() {
	files, err := generate()
	if err != nil {
		log.Fatal(err)
	}
	for path, content := range files {
		if err := os.WriteFile(path, content, 0o644); err != nil {
			log.Fatal(err)
		}
	}
}

// generate gives the content of each file, by path.
func generate() (map[string][]byte, error) {
	var page bytes.Buffer
	rulesErr := rulebook.List(&page, report.Markdown, rules.All)
	configSchema, configErr := schemaOf[config.File]("Consul auditor config", tightenConfig)
	specSchema, specErr := schemaOf[native.File]("Consul auditor spec", tightenSpec)
	return map[string][]byte{
		"docs/rules.md":                page.Bytes(),
		"configs/auditor.schema.json":  configSchema,
		"configs/services.schema.json": specSchema,
	}, errors.Join(rulesErr, configErr, specErr)
}
