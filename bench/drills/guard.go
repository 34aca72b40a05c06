package main

import (
	"log/slog"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/rules"
)

// newGuard returns a guard that logs nothing, for the text of a rules file.
func newGuard(text string, opts ...seawall.Option) (*seawall.Guard, error) {
	set, err := rules.Parse([]byte(text))
	if err != nil {
		return nil, err
	}
	return seawall.New(set, append(opts, seawall.WithLogger(slog.New(slog.DiscardHandler)))...)
}
