package doctest

// Module is the path of the main module.
const Module = "github.com/seawall-go/seawall"

// packages maps the names that a block may use without an import to their paths.
var packages = map[string]string{
	"bytes":    "bytes",
	"context":  "context",
	"errors":   "errors",
	"fmt":      "fmt",
	"http":     "net/http",
	"httputil": "net/http/httputil",
	"json":     "encoding/json",
	"log":      "log",
	"os":       "os",
	"slog":     "log/slog",
	"time":     "time",

	"seawall":    Module,
	"admin":      Module + "/admin",
	"echomw":     Module + "/echomw",
	"fallback":   Module + "/fallback",
	"ginmw":      Module + "/ginmw",
	"grpcmw":     Module + "/grpcmw",
	"httpmw":     Module + "/httpmw",
	"observe":    Module + "/observe",
	"redisstore": Module + "/redisstore",
	"rules":      Module + "/rules",
	"shop":       Module + "/examples/grpc/shop",
	"verdict":    Module + "/verdict",

	"chi":           "github.com/go-chi/chi/v5",
	"credentials":   "google.golang.org/grpc/credentials",
	"echo":          "github.com/labstack/echo/v5",
	"gin":           "github.com/gin-gonic/gin",
	"grpc":          "google.golang.org/grpc",
	"metadata":      "google.golang.org/grpc/metadata",
	"otelgrpc":      "go.opentelemetry.io/contrib/instrumentation/google.golang.org/grpc/otelgrpc",
	"otelhttp":      "go.opentelemetry.io/contrib/instrumentation/net/http/otelhttp",
	"otlptracehttp": "go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp",
	"prometheus":    "go.opentelemetry.io/otel/exporters/prometheus",
	"redis":         "github.com/redis/go-redis/v9",
	"sdkmetric":     "go.opentelemetry.io/otel/sdk/metric",
	"sdktrace":      "go.opentelemetry.io/otel/sdk/trace",
}

// prelude declares the identifiers that any block may use.
const prelude = `
var (
	ctx    context.Context
	g      *seawall.Guard
	set    rules.Set
	logger *slog.Logger
	mux    *http.ServeMux
)

type Price struct{ Cents int }
`

// pagePreludes declares, by page, the identifiers that its blocks assume in the reader's program.
var pagePreludes = map[string]string{
	"breakers.md": `
var sku string
var loadPrice func(context.Context, string) (Price, error)`,

	"degradation.md": `
var page struct{ Comments []string }
var topComments []string
var loadComments func(context.Context) []string
var yesterday, lastWeek, baseline interface {
	Ready(context.Context) error
	Load(context.Context, string) (Price, error)
}`,

	"frameworks.md": `
var router *gin.Engine
var e *echo.Echo
var errNoSuchProduct error`,

	"grpc.md": `
var target string
var creds credentials.TransportCredentials
var recoverUnary, authenticateUnary grpc.UnaryServerInterceptor
var recoverStream, authenticateStream grpc.StreamServerInterceptor
var client shop.StockClient
var req *shop.GetRequest`,

	"http.md": `
var url string
var client *http.Client
var rewrite func(*httputil.ProxyRequest)`,

	"limits.md": `
var userFrom func(context.Context) struct{ ID, Plan string }`,
}
