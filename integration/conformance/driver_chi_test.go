package conformance

import (
	"github.com/go-chi/chi/v5"

	"github.com/seawall-go/seawall/httpmw"
)

var chiDriver = driver{
	name: "chi", behavesLike: middleware,
	binding: middlewareDriver.binding, itemKey: middlewareDriver.itemKey, target: middlewareDriver.target,
	connect: func(f *fixture) func(*exchange) {
		router := chi.NewRouter()
		router.Use(httpmw.Middleware(f.guard, f.buildHTTPOptions()...))
		router.HandleFunc("/*", f.serveHTTPBackend)
		return f.newInboundSender(router)
	},
}
