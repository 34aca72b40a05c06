package main

import (
	"net/http"

	"github.com/gin-gonic/gin"
	"github.com/labstack/echo/v5"
	echomiddleware "github.com/labstack/echo/v5/middleware"
	ululegin "github.com/ulule/limiter/v3/drivers/middleware/gin"

	"github.com/seawall-go/seawall"
	"github.com/seawall-go/seawall/echomw"
	"github.com/seawall-go/seawall/ginmw"
	"github.com/seawall-go/seawall/rules"
)

const routerPattern = "/products/:id"

func (s *fixture) newRouterGuard(w workload) *seawall.Guard {
	return s.guard(w, w.policy(), []string{"GET " + routerPattern}, func(p rules.Policy, pattern string) rules.Policy {
		p.Inbound = []string{pattern}
		return p
	})
}

func buildGinRouters(s *fixture, w workload) []implementation {
	gin.SetMode(gin.ReleaseMode)
	build := func(name string, guards ...gin.HandlerFunc) implementation {
		return newHandlerImplementation(name, w, func(next http.Handler) http.Handler {
			router := gin.New()
			router.Use(guards...).GET(routerPattern, gin.WrapH(next))
			return router
		})
	}
	breaker := newGobreaker[struct{}]()
	runBreaker := func(c *gin.Context) {
		_, err := breaker.Execute(func() (none struct{}, _ error) {
			if c.Next(); c.Writer.Status() >= http.StatusInternalServerError {
				return none, errFailed
			}
			return none, nil
		})
		if err != nil && !c.Writer.Written() {
			c.AbortWithStatus(http.StatusServiceUnavailable)
		}
	}
	implementations := []implementation{
		build("seawall", ginmw.Middleware(s.newRouterGuard(w))),
		build("ulule+gobreaker", ululegin.NewMiddleware(newUlule(w)), runBreaker),
	}
	if w.state == allowed {
		implementations = append(implementations, build(bare))
	}
	return implementations
}

func buildEchoRouters(s *fixture, w workload) []implementation {
	build := func(name string, guards ...echo.MiddlewareFunc) implementation {
		return newHandlerImplementation(name, w, func(next http.Handler) http.Handler {
			router := echo.New()
			router.Use(guards...)
			router.GET(routerPattern, func(c *echo.Context) error {
				next.ServeHTTP(c.Response(), c.Request())
				return nil
			})
			return router
		})
	}
	breaker := newGobreaker[struct{}]()
	runBreaker := func(next echo.HandlerFunc) echo.HandlerFunc {
		return func(c *echo.Context) error {
			_, err := breaker.Execute(func() (struct{}, error) { return struct{}{}, next(c) })
			return err
		}
	}
	store := echomiddleware.NewRateLimiterMemoryStoreWithConfig(echomiddleware.RateLimiterMemoryStoreConfig{
		Rate: float64(w.getLimitCount()) / period.Seconds(), Burst: w.getLimitCount(), ExpiresIn: period,
	})
	implementations := []implementation{
		build("seawall", echomw.Middleware(s.newRouterGuard(w))),
		build("RateLimiter+gobreaker", echomiddleware.RateLimiter(store), runBreaker),
	}
	if w.state == allowed {
		implementations = append(implementations, build(bare))
	}
	return implementations
}
