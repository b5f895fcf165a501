;; Puts the body in upper case.
(module
  (import "tactus" "read" (func $read (param i32)))
  (import "tactus" "write" (func $write (param i32 i32)))
  ;; As large as the workflow's max_body.
  (memory (export "memory") 16)
  (func (export "tactus_handle") (param $len i32) (param $max_body i32) (result i32)
    (local $at i32) (local $byte i32)
    (call $read (i32.const 0))
    (block $done
      (loop $next
        (br_if $done (i32.eq (local.get $at) (local.get $len)))
        (local.set $byte (i32.load8_u (local.get $at)))
        (if (i32.lt_u (i32.sub (local.get $byte) (i32.const 0x61)) (i32.const 26))
          (then (i32.store8 (local.get $at) (i32.sub (local.get $byte) (i32.const 0x20)))))
        (local.set $at (i32.add (local.get $at) (i32.const 1)))
        (br $next)))
    (call $write (i32.const 0) (local.get $len))
    (i32.const 0)))
