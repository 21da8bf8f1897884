# Builds heaps for censuses. Evaluates each line, collects garbage, and answers in JSON.
require "json"
require "objspace"

module Shop
  class Record
    def initialize(count)
      count.times { instance_variable_set(NAMES[_1], _1) }
    end
  end
end
NAMES = Array.new(200) { :"@v#{_1}" }
KEPT = []

# Each has a class of its own, so that one census tells them apart.
CASES = {
  **[0, 1, 3, 10, 100].to_h { |n| ["Variables#{n}", [Shop::Record, ->(c, _) { c.new(n) }]] },
  **[1, 3, 10, 100].to_h do |n|
    ["Struct#{n}", [Struct.new(*Array.new(n) { :"m#{_1}" }), ->(c, i) { c.new(i) }]]
  end,
  **[0, 3, 10, 100].to_h { |n| ["Array#{n}", [Array, ->(c, i) { c.new(n, i) }]] },
  **[0, 1, 8, 9, 100].to_h do |n|
    ["Hash#{n}", [Hash, ->(c, _) { c.new.tap { |hash| n.times { hash[_1] = n } } }]]
  end,
  **[0, 10, 23, 24, 100, 1000].to_h do |n|
    ["String#{n}", [String, ->(c, i) { c.new << i.to_s.rjust(n)[0, n] }]]
  end,
  "TooManyShapes" => [Shop::Record, lambda do |c, i|
    c.new(0).tap { |o| 12.times { o.instance_variable_set(NAMES[(i + _1) % 40], i) } }
  end],
  "WithSingleton" => [Shop::Record, ->(c, _) { c.new(2).extend(Comparable) }],
  "Prepended" => [Shop::Record, ->(c, _) { c.prepend(Comparable).new(2) }],
  "ArrayGrown" => [Array, ->(c, i) { c.new.tap { |array| (i % 150).times { array << i } } }],
  "ArrayShared" => [Array, ->(c, i) { c.new(200, i).tap(&:shift) }],
  "HashByIdentity" => [Hash, ->(c, i) { c.new.compare_by_identity.tap { _1[i] = i } }],
  "HashEmptied" => [Hash, ->(c, _) { c.new.tap { |hash| 50.times { hash[_1] = 0 } }.clear }],
  "StringGrown" => [String, ->(c, i) { c.new.tap { |text| (i % 150).times { text << "0123456" } } }],
  "StringShared" => [String, ->(c, _) { c.new(LONG) }]
}.freeze
LONG = ("x" * 5000).freeze

def make_cases(count)
  CASES.map do |name, (base, make)|
    made = Shop.const_set(name, Class.new(base))
    KEPT << Array.new(count) { make.(made, _1) }
    made.name
  end
end

def make_builtins(count)
  count.times do |i|
    KEPT << ["text #{i}" * (i % 90), [i] * (i % 90), (0...i % 20).to_h { [_1, i] }]
    KEPT << "symbol_#{i}".to_sym << 1e300 + i * 1e290 << Rational(i, 7) << 2**200 + i << (i..) << -> { i }
  end
  nil
end

# Five objects each.
Row = Struct.new(:id, :user, :fields)
def make_rows(count)
  count.times do |i|
    user = Shop::Record.new(i % 8)
    KEPT << Row.new(i, user, { name: "a user with the number #{i}", scores: [i, i + 1, i + 2, i + 3] })
  end
  nil
end

def churn
  Thread.new do
    ring = Array.new(5000)
    (0..).each { |i| ring[i % 5000] = ["x" * (i % 2000), { i => [i] * (i % 90) }, Class.new.new] }
  end
  nil
end

# For each named class, how many objects it has and their ObjectSpace.memsize_of.
def truth
  GC.start
  sums = Hash.new { |hash, key| hash[key] = [0, 0] }.compare_by_identity
  objects = ObjectSpace.each_object.to_a
  objects.each do |object|
    next if !(Kernel === object) || (Class === object && object.singleton_class?)

    sum = sums[object.class]
    sum[0] += 1
    sum[1] += ObjectSpace.memsize_of(object)
  end
  objects.clear
  sums.select { |made, _| made.name }.transform_keys(&:name)
end

def seconds
  start = Process.clock_gettime(Process::CLOCK_MONOTONIC)
  yield
  Process.clock_gettime(Process::CLOCK_MONOTONIC) - start
end

$stdout.sync = true
$collects = true
puts "ready #{Process.pid}"
while (line = $stdin.gets)
  $stdout.write(JSON.generate(eval(line)))
  2.times { GC.start } if $collects
  $stdout.write("\n")
end
