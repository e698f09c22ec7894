package report

import (
	"errors"
	"io"

	"consul-auditor/internal/finding"
)

func writeHTML(io.Writer, *finding.Result, Options) error { return errors.ErrUnsupported }
